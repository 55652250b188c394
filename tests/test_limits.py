"""Limits and the memory check. benchmarks/limits.py runs each refusal under a real cap."""

import gzip
import io
import re
from pathlib import Path

import psutil
import pytest
import small

import bayes_irl as birl
from bayes_irl._util import limits

GB = 10**9


def test_the_docs_state_every_limit():
    page = (Path(__file__).parents[1] / "docs/speed.md").read_text(encoding="utf-8").lower()
    for kind, most in limits.LIMITS.items():
        assert re.search(rf"^\| {kind}[^|]*\| {most:,} \|", page, re.M), kind


def test_a_limit_itself_is_allowed():
    assert limits.check_limit(100_000, "stages", "horizon") == 100_000
    with pytest.raises(birl.InputError, match=r"horizon: 100,001 stages .* limit of 100,000"):
        limits.check_limit(100_001, "stages", "horizon")


def test_a_long_horizon_and_a_large_grid_name_their_limits():
    with pytest.raises(birl.InputError, match=r"10,000,000 stages .* limit of 100,000.*discount"):
        birl.screen(small.simulated(), {"a": "state"}, horizon=1e7, threshold=1)
    with pytest.raises(birl.InputError, match=r"10,000,000 rewards .* limit of 500,000"):
        birl.reward_grid("a*state + b", a=range(10_000), b=range(1000))


def test_unpacking_stops_at_the_limit(monkeypatch):
    monkeypatch.setitem(limits.LIMITS, "unpacked bytes", 5000)

    def unpacked(size):
        return limits.read_unpacked(gzip.open(io.BytesIO(gzip.compress(b"a" * size))), "log.gz")

    assert unpacked(5000) == b"a" * 5000
    with pytest.raises(birl.InputError, match=r"log\.gz unpacks to more than the limit"):
        unpacked(5001)


def test_the_memory_check_honours_ulimit():
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_AS)
    limits.check_memory(0.6 * GB, "This", "")
    resource.setrlimit(
        resource.RLIMIT_AS, (psutil.Process().memory_info().vms + GB // 2, before[1])
    )
    try:
        limits.check_memory(0.1 * GB, "This", "")
        with pytest.raises(birl.InputError, match=r"needs about 0.6 GB.*ulimit -v\). Mend"):
            limits.check_memory(0.6 * GB, "This", "Mend it.")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize(
    ("membership", "capped", "limit", "in_use"),
    [
        ("0::/", ".", "memory.max", "anon"),  # a container
        ("0::/job/step", "job", "memory.max", "anon"),  # a cluster's job
        ("5:cpu:/\n4:memory:/docker/1a", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_memory_check_honours_control_groups(
    tmp_path, monkeypatch, membership, capped, limit, in_use
):
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    (tmp_path / "own").write_text(membership)
    for folder, cap in (("job/step", "max"), (capped, GB // 2)):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / limit).write_text(f"{cap}\n")
        (tmp_path / folder / "memory.stat").write_text(f"file {GB}\n{in_use} {GB // 5}\n")
    limits.check_memory(0.29 * GB, "This", "")
    with pytest.raises(birl.InputError, match=r"0\.3 GB is free under this container"):
        limits.check_memory(0.31 * GB, "This", "")
