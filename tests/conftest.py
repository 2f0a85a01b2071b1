import os
import signal
import tempfile

import pytest

# Before symdl is imported: the tests see none of the user's settings, and leave the user's cache alone.
_cache = tempfile.TemporaryDirectory(prefix="symdl-tests-")
os.environ["THEANORC"] = os.devnull
os.environ.pop("THEANO_FLAGS", None)
os.environ["SYMDL_FLAGS"] = f"base_compiledir={_cache.name},{os.environ.get('SYMDL_TEST_FLAGS', '')}"
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and tests press Ctrl-C


@pytest.fixture
def configure(monkeypatch):
    """Sets flags until the end of the test."""
    from symdl import config

    def set_flags(**flags):
        for name, value in flags.items():
            monkeypatch.setattr(config, name, value)

    return set_flags


@pytest.fixture(params=["FAST_RUN", "FAST_COMPILE"])
def mode(request, configure):
    configure(mode=request.param)
    return request.param


@pytest.fixture
def own_rules():
    """Removes the rules that a test adds."""
    from symdl.rewrite import remove_rule, rules

    yield
    for rule in rules():
        if not rule.is_builtin:
            remove_rule(rule.name)


def pytest_unconfigure():
    _cache.cleanup()
