"""Contact with one store, through its restarts and stalls."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ._connection import Connection
from ._memory import Arena
from ._protocol import STALL_SECONDS, Calls, split, tls_context
from .settings import Settings

log = logging.getLogger("terrace_kv")

_RETRY_SECONDS = 0.2
_BATCH_PAGES, _BATCH_BYTES = 256, 16 << 20

T = TypeVar("T")


class Session:
    """One life of a store."""

    def __init__(self, calls: Calls, about: Any, host: str, settings: Settings) -> None:
        self.calls, self._about, self._settings, self._tls = calls, about, settings, tls_context(settings)
        page_host, port = split(about.page_address)
        self._address = (page_host or host, port)
        self._arena: Arena | None = None
        self._idle: list[Connection] = []
        self._shared = settings.transport != "tcp"
        try:
            self._idle.append(self._dial())
        except OSError:
            if settings.transport != "auto":
                raise
            self._shared, self._arena = False, None
            self._idle.append(self._dial())

    def _dial(self) -> Connection:
        sock = self._dial_unix() if self._shared else socket.create_connection(self._address, STALL_SECONDS)
        if not self._shared:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with contextlib.suppress(OSError):  # certificates are renewed, and a bad file keeps the old ones
                self._tls = tls_context(self._settings)
            sock = self._tls.wrap_socket(sock) if self._tls else sock
        connection = Connection(sock, self._arena)
        try:
            connection.open(self._about.epoch, self._settings.cluster_token)
        except OSError:
            connection.close()
            raise
        return connection

    def _dial_unix(self) -> socket.socket:
        folder, name = os.path.split(self._about.socket_path)
        with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as sock:
            # An address holds only 107 bytes, so it goes through a descriptor of the folder.
            stack.callback(os.close, held := os.open(folder, os.O_PATH))
            sock.settimeout(STALL_SECONDS)
            sock.connect(b"/proc/self/fd/%d/%s" % (held, name))
            _, fds, _, _ = socket.recv_fds(sock, 1, 1)
            if not fds:
                raise ConnectionError("the store sent no arena")
            stack.callback(os.close, fds[0])
            self._arena = self._arena or Arena(fds[0])
            return sock.dup()

    @contextlib.contextmanager
    def connection(self) -> Iterator[Connection]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._dial()
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)

    def batch_end(self, sizes: Sequence[int], start: int) -> int:
        """A batch holds its pages in the store's RAM, so it is a small share of that."""
        room, end = min(_BATCH_BYTES, self._about.arena_bytes // 16) - sizes[start], start + 1
        while end < min(len(sizes), start + _BATCH_PAGES) and (room := room - max(sizes[end], 4096)) >= 0:
            end += 1
        return end

    def lanes(self, sizes: Sequence[int]) -> int:
        """How many batches together hold at most a quarter of its RAM."""
        return max(int(self._about.arena_bytes) // 4 // max(min(_BATCH_BYTES, int(self._about.arena_bytes) // 16), *sizes), 1)

    def close(self) -> None:
        """The arena is unmapped once the copies under way have let go of it too."""
        self._arena = None
        while self._idle:
            self._idle.pop().close()


class Link:
    """Keeps a session with a store. After a failure, calls fail at once until the store answers again."""

    def __init__(self, address: str, settings: Settings) -> None:
        self._address, self._settings = address, settings
        self._session: Session | None = None
        self._calls: Calls | None = None
        self._settled, self._closed = threading.Event(), threading.Event()
        self._complained = False
        threading.Thread(target=self._run, name="terrace-store", daemon=True).start()

    def _run(self) -> None:
        while not self._closed.is_set():
            try:
                self._attach()
            except Exception as error:
                self._complain(error)
            self._settled.set()
            self._closed.wait(_RETRY_SECONDS)

    def _attach(self) -> None:
        self._calls = calls = Calls(self._address, self._settings)
        with contextlib.closing(calls):
            # The call stays open for as long as the store does.
            for about in () if self._closed.is_set() else (stream := calls.attach()):
                with contextlib.closing(Session(calls, about, split(self._address)[0], self._settings)) as session:
                    if self._complained:
                        log.warning("Terrace's store at %s is back", self._address)
                    self._session, self._complained = session, False
                    self._settled.set()
                    try:
                        next(stream)
                    finally:
                        self._session = None

    def _complain(self, error: Exception) -> None:
        if not self._complained and not self._closed.is_set():
            cause = error.details() if hasattr(error, "details") else repr(error)
            log.warning("Terrace's store at %s is unavailable, so its pages are misses: %s", self._address, cause)
        self._complained = True

    def up(self) -> bool:
        """Waits a moment for the first contact."""
        self._settled.wait(STALL_SECONDS)
        self._settled.set()
        return self._session is not None

    def use(self, work: Callable[[Session], T]) -> T | None:
        """Returns None if the store fails."""
        session = self._session if self.up() else None
        if session is None:
            return None
        try:
            return work(session)
        except Exception as error:
            if self._session is session:
                self._complain(error)
                self._session = None
                session.calls.close()  # which ends _attach
            return None

    def close(self) -> None:
        self._closed.set()
        self._session = None
        if self._calls:
            self._calls.close()
