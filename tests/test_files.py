"""A write that fails or is interrupted leaves the old files as they were."""

import itertools
import os
from pathlib import Path

import pytest

import bayes_irl as birl
from bayes_irl._util.files import replacing, together

SAMPLE = Path(__file__).parent / "screening/samples/version_1.nc"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def write_all(folder):
    with together():
        for name in "abc":
            with replacing(folder / name) as draft:
                draft.write_bytes(b"new")


@pytest.mark.parametrize("room", [0, 3000, 20_000])
def test_saving_on_a_full_disk_is_an_error_and_keeps_the_old_file(tmp_path, room):
    resource = pytest.importorskip("resource")
    result, path = birl.load(SAMPLE), tmp_path / "result.nc"
    path.write_bytes(b"old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(birl.InputError, match=r"result\.nc cannot be written"):
            result.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert contents(tmp_path) == {"result.nc": b"old"}


@pytest.mark.parametrize("old", ["", "ac", "abc"])
def test_ctrl_c_around_any_move_leaves_all_old_files_or_all_new(tmp_path, monkeypatch, old):
    move, seen = os.replace, []
    for moment in range(12):
        folder, clock = tmp_path / str(moment), itertools.count()
        folder.mkdir()
        for name in old:
            (folder / name).write_bytes(b"old")

        def interrupted(*paths, clock=clock, moment=moment):
            for step in (lambda: move(*paths), lambda: None):
                if next(clock) == moment:
                    raise KeyboardInterrupt
                step()

        monkeypatch.setattr(os, "replace", interrupted)
        try:
            write_all(folder)
        except KeyboardInterrupt:
            seen.append(contents(folder))
    assert len(seen) >= 6
    assert seen == [dict.fromkeys(old, b"old")] * (len(seen) - 1) + [dict.fromkeys("abc", b"new")]


def test_a_folder_in_the_way_is_kept_and_nothing_is_written(tmp_path):
    (tmp_path / "b/inner").mkdir(parents=True)
    with pytest.raises(birl.InputError, match="b cannot be written: it is a folder"):
        write_all(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["b", "inner"]
