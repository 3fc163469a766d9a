"""A real `terrace store`, from the binary that TERRACE_TEST_BINARY names."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
import urllib.request

import pytest


def eventually(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class StoreProcess:
    """It keeps its address and its folder through restarts."""

    def __init__(self, folder, *flags):
        self.binary, self.data_dir, self._log = os.environ["TERRACE_TEST_BINARY"], folder / "data", folder / "store.log"
        self.flags, self.addr, self.process = ["--ram-cache=256MiB", "--disk-cache=512MiB", *flags], "127.0.0.1:0", None
        self.restart()

    def restart(self, *flags):
        """Later flags win, and stay."""
        self.stop()
        self.flags += flags
        command = [self.binary, "store", "--data-dir", self.data_dir, "--port", self.addr.split(":")[1], *self.flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log, env={})
        eventually(lambda: "is ready" in self._log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self._log.read_text()
        self.addr, self._metrics = re.search(r"grpc=(\S+) metrics=(\S+)", self._log.read_text()).groups()

    def stop(self, how=signal.SIGTERM):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.send_signal(signal.SIGCONT)
            self.process.wait(60)

    @contextlib.contextmanager
    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def metric(self, name, **labels):
        """Adds up the series of terrace_store_<name> that have these labels."""
        with urllib.request.urlopen(self._metrics) as page:
            series = re.findall(rf"^terrace_store_{name}(\{{.*\}})? (\S+)$", page.read().decode(), re.MULTILINE)
        return sum(float(value) for found, value in series if all(f'{k}="{v}"' in found for k, v in labels.items()))


@pytest.fixture(scope="session", name="eventually")
def eventually_fixture():
    return eventually


@pytest.fixture
def start_store(tmp_path_factory):
    started = []

    def start(*flags):
        started.append(StoreProcess(tmp_path_factory.mktemp("store"), *flags))
        return started[-1]

    yield start
    for store in started:
        store.stop(signal.SIGKILL)
        # pytest keeps the folders of three runs, and a store reserves its disk space.
        shutil.rmtree(store.data_dir, ignore_errors=True)


@pytest.fixture
def store(start_store):
    return start_store()
