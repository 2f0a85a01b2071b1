import gc
import os
import signal
import tempfile

import pytest

from tests.support.paths import ROOT

# Before symdl is imported: the tests see none of the user's settings, and leave the user's cache alone.
# The workers of one run share a cache, which starts empty.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="symdl-tests-")
    os.environ["THEANORC"] = os.devnull
    os.environ.pop("THEANO_FLAGS", None)
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of many processes would parse symdl anew
    os.environ["SYMDL_FLAGS"] = f"base_compiledir={_cache.name},{os.environ.get('SYMDL_TEST_FLAGS', '')}"
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and tests press Ctrl-C
pytest.register_assert_rewrite("tests.support.back_end_checks", "tests.support.derivatives")


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail where a tool or a library is missing")


def _fail_if_skipped(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.option.forbid_skips:
        report.outcome, report.longrepr = "failed", f"--forbid-skips: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


def pytest_collection_modifyitems(config, items):
    """Leaves out the tests for the other device, so that a skip always means that something is missing."""
    import symdl

    other = "gpu_only" if symdl.config.device == "cpu" else "cpu_only"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]


def pytest_collection_finish():
    gc.freeze()  # walking the tests and their libraries again and again took a tenth of the time


def pytest_unconfigure():
    if "PYTEST_XDIST_WORKER" not in os.environ:
        _cache.cleanup()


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
def interpreted(configure):
    """For tests of layers and models, whose subject is not the generated code."""
    from symdl import nn

    configure(mode="FAST_COMPILE", floatX="float64")
    nn.seed(0)


@pytest.fixture
def own_rules():
    """Removes the rules that a test adds."""
    from symdl.rewrite import remove_rule, rules

    yield
    for rule in rules():
        if not rule.is_builtin:
            remove_rule(rule.name)
