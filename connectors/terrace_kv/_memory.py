"""The store's shared memory, and copies that run outside the GIL."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Sequence
from typing import Any

from .pages import Span

_HUGE_PAGE, _MAP_FIXED = 2 << 20, 0x10

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _map(address: int, size: int, protection: int, flags: int, fd: int) -> int:
    mapped = int(_libc.mmap(address, size, protection, flags, fd, 0))
    if mapped == -1:
        raise OSError(ctypes.get_errno(), f"cannot map the store's {size} bytes")
    return mapped


class Arena:
    """A mapping that lasts as long as the object, so a copy under way keeps it."""

    def __init__(self, fd: int) -> None:
        self.size = os.fstat(fd).st_size
        # Huge pages need an aligned address, which the mmap module cannot ask for.
        around = _map(0, self.size + _HUGE_PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
        unmap: Any = weakref.finalize(self, _libc.munmap, around, self.size + _HUGE_PAGE)
        unmap.atexit = False  # other threads may still be copying then
        self.address = _map(
            around + -around % _HUGE_PAGE, self.size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED, fd
        )
        for advice in (mmap.MADV_HUGEPAGE, mmap.MADV_DONTDUMP):
            _libc.madvise(self.address, self.size, advice)


def copy(targets: Sequence[Span], sources: Sequence[Span]) -> None:
    """Copies between lists of the same total length.

    Neighbours go in one call, since taking the GIL back from a busy engine can cost milliseconds.
    """
    rest = iter(sources)
    source = left = to = start = pending = 0
    for target, length in targets:
        while length:
            if not left:
                source, left = next(rest)
            n = length if length < left else left
            if target != to + pending or source != start + pending:
                ctypes.memmove(to, start, pending)
                to, start, pending = target, source, 0
            pending, target, source, length, left = pending + n, target + n, source + n, length - n, left - n
    ctypes.memmove(to, start, pending)


def view(span: Span) -> memoryview:
    return memoryview((ctypes.c_char * span[1]).from_address(span[0])).cast("B")
