import contextlib
import json
import logging
import subprocess

import pytest


@pytest.fixture
def serve(store):
    """Starts SGLang ranks on the store. `config` adds to their extra config."""
    from .rig import Server

    with contextlib.ExitStack() as servers:
        yield lambda *args, config=None, **options: servers.enter_context(
            Server({"store": store.addr, **(config or {})}, *args, **options)
        )


@pytest.fixture(autouse=True)
def no_hidden_failure(request, caplog):
    """The backend and SGLang both turn a bug into a miss, which a test of misses would take for success."""
    yield
    errors = [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.ERROR]
    assert bool(errors) == ("logs_errors" in request.fixturenames), errors


@pytest.fixture
def logs_errors():
    """The test expects an error in the log."""


@pytest.fixture
def inspect(store):
    """Stops the store, and returns the answer of `terrace cache`."""

    def run(*args):
        store.stop()
        return json.loads(subprocess.check_output([store.binary, "cache", *args, "--data-dir", store.data_dir, "--json"]))

    return run
