"""Refuse at once what is beyond a limit, or cannot fit in memory. docs/speed.md has the table."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

import psutil

from bayes_irl._util.errors import InputError

Limited = Literal["stages", "draws", "rewards", "states", "state-action pairs", "unpacked bytes"]
LIMITS: dict[Limited, int] = {
    "stages": 100_000,
    "draws": 1_000_000,
    "rewards": 500_000,
    "states": 50_000_000,
    "state-action pairs": 500_000_000,
    "unpacked bytes": 2_000_000_000,
}
MENDS: dict[Limited, str] = {
    "stages": "Lower the horizon, or give a discount in its place.",
    "draws": "Lower draws=. A thousand are usually enough.",
    "rewards": "Give fewer at a time. To search over parameters, use infer.",
    "states": "Merge states with bins=, or use fewer state columns.",
    "state-action pairs": "If a state or action column is continuous, cut it with bins=.",
    "unpacked bytes": "Unpack it first, or save the columns that you need as Parquet.",
}
_TRIFLE = 10_000_000  # bytes that are not worth asking the system about
_CHUNK = 1 << 22
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For versions 2 and 1 of Linux's control groups: the limit, and the use that cannot be reclaimed.
_CGROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def check_limit(size: int, kind: Limited, what: str, mend: str | None = None) -> int:
    """Return `size`, or raise if `what` has more of this kind than the limit allows."""
    if size > LIMITS[kind]:
        raise InputError(
            f"{what}: {size:,} {kind} are more than the limit of {LIMITS[kind]:,}. "
            f"{mend or MENDS[kind]}"
        )
    return size


def device_memory(device: Any) -> int | None:
    """The bytes that are free on a JAX device, or None if it uses the host's memory."""
    stats = device.memory_stats()
    return stats["bytes_limit"] - stats["bytes_in_use"] if stats else None


def check_memory(needed: float, what: str, mend: str, *, device: Any = None) -> None:
    """Raise if `what` needs more bytes than are free to this process, or on a `device`."""
    if needed <= _TRIFLE:
        return
    if device is None:
        free, where = min(_allowances())
    elif (on_device := device_memory(device)) is not None:
        free, where = on_device, f"on the {device.device_kind}"
    else:
        return
    if needed > free:
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {max(free, 0) / 1e9:,.1f} "
            f"GB is free {where}. {mend}"
        )


def read_unpacked(stream: IO[bytes], name: str, *, memory_per_byte: float = 6) -> bytes:
    """All of a stream that unpacks a file. It is measured first, and nothing is kept meanwhile."""
    size, most = 0, LIMITS["unpacked bytes"]
    while chunk := stream.read(_CHUNK):
        size += len(chunk)
        if size > most:
            raise InputError(
                f"{name} unpacks to more than the limit of {most / 1e9:g} GB. "
                f"{MENDS['unpacked bytes']}"
            )
        check_memory(
            memory_per_byte * size,
            f"{name} unpacks to {size / 1e6:,.0f} MB or more, which",
            "Save the columns that you need as Parquet.",
        )
    stream.seek(0)
    return stream.read()


def _allowances() -> Iterator[tuple[int, str]]:
    """The bytes left under each cap on this process, and where that cap is set."""
    yield psutil.virtual_memory().available, "on this machine"
    if os.name == "posix":
        import resource

        cap = resource.getrlimit(resource.RLIMIT_AS)[0]
        if cap != resource.RLIM_INFINITY:
            yield cap - psutil.Process().memory_info().vms, "under this process's limit (ulimit -v)"
    for folder, limit, in_use in _control_groups():
        with suppress(OSError, ValueError, KeyError):  # this group sets no limit
            cap = int((folder / limit).read_text())
            use = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            yield cap - int(use[in_use]), "under this container's or job's limit"


def _control_groups() -> Iterator[tuple[Path, str, str]]:
    """This process's groups and all above them, since any of them may hold the limit."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents) if controller in _CGROUP_FILES else ():
            yield _CGROUPS / controller / group, *_CGROUP_FILES[controller]
