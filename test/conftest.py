import gc
import os

import pytest


def pytest_configure(config):
    # The tests neither read nor fill the user's cache. Theirs lasts until `pytest --cache-clear`.
    os.environ["INTARSIA_CACHE"] = str(config.rootpath / ".pytest_cache" / "d" / "intarsia")
    # The workers already fill every core, so the pools of NumPy and PyTorch would only spin.
    os.environ.update(dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], "1"))
    gc.set_threshold(50_000)


def pytest_collection_finish():
    # The modules that are loaded by now hold a million objects, which each full collection would walk again.
    gc.freeze()


def _forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"CI runs every test. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip_in_ci((yield))
