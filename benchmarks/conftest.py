"""Makes `--benchmark-compare` a gate that a new or renamed case cannot slip past."""

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    if item.config.getoption("benchmark_compare") and "benchmark" in getattr(item, "fixturenames", ()):
        saved_runs = item.config._benchmarksession.compared_mapping.values()  # the plugin has no public view of them
        if not any(item.nodeid in cases for cases in saved_runs):
            pytest.fail(f"no baseline: the saved run has no {item.nodeid}; save one with --benchmark-save", False)
