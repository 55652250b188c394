import gc
import os
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The tests spend most of their time compiling, and these flags halve that. With XLA_FLAGS set, even
# to nothing, programs are compiled as they are for users; CI runs some tests in that way too.
QUICK = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
if version("jax").startswith("0.10."):
    QUICK += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", QUICK)
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")  # pytest's stacks are deep
gc.set_threshold(100_000, 50, 100)  # tracing makes many objects, and a worker lives long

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


def pytest_configure(config):
    """ArviZ's first import of a day writes a file, and fails if two workers do that at once."""
    import_module("arviz")
    if getattr(config.option, "dist", None) == "load":
        config.option.dist = "worksteal"  # neighbouring tests share compiled programs


@pytest.fixture
def optimised(monkeypatch):
    """For a test that runs for longer than it compiles."""
    options = import_module("bayes_irl._util.compiled")._WIDE
    monkeypatch.setitem(options, "xla_backend_optimization_level", 2)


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


@pytest.fixture(scope="session")
def bus_log(shared_data):
    """Rust's group 4."""
    return import_module("bayes_irl").read_log(
        shared_data / "rust_bus" / "bus_engines.csv",
        episode="Bus_ID",
        step="period",
        action="decision",
        terminated=False,
        where="group == 4",
    )
