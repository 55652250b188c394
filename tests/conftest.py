import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

REAL_LOGS = Path(__file__).parents[2] / "shared" / "data"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, a test of the real logs may not skip where they are at hand."""
    report = yield
    needed = os.environ.get("CI") and REAL_LOGS.is_dir() and "shared_data" in item.fixturenames
    if report.skipped and needed:
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real logs, which are not part of the repository."""
    if not REAL_LOGS.is_dir():
        pytest.skip("the real logs are not beside this checkout")
    return REAL_LOGS
