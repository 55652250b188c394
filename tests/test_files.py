"""Writing loses no old file and exposes no decisions, and reading refuses what is not whole."""

import itertools
import json
import os
from pathlib import Path

import pytest
import xarray as xr

import bayes_irl as birl
from bayes_irl._util.files import replacing, together

SAMPLE = Path(__file__).parent / "screening/samples/version_1.nc"
INFERENCE = Path(__file__).parent / "inference/samples/version_1.nc"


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
    path.write_bytes(old := INFERENCE.read_bytes())
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(birl.InputError, match=r"result\.nc cannot be written"):
            result.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert contents(tmp_path) == {"result.nc": old}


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


@pytest.mark.parametrize("mode", [0o600, 0o640])
@pytest.mark.parametrize("sample", [SAMPLE, INFERENCE])
def test_saving_keeps_an_old_files_mode(tmp_path, sample, mode):
    path = tmp_path / "kept.nc"
    path.write_bytes(SAMPLE.read_bytes())
    path.chmod(mode)
    birl.load(sample).save(path)
    assert path.stat().st_mode & 0o777 == mode


def test_a_new_file_of_decisions_is_its_owners_alone(tmp_path):
    before = os.umask(0o022)
    try:
        birl.load(SAMPLE).save(tmp_path / "screen.nc")
        birl.load(INFERENCE).save(tmp_path / "decisions.nc")
    finally:
        os.umask(before)
    modes = {path.stem: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == {"screen": 0o644, "decisions": 0o600}


@pytest.mark.parametrize("method", ["save", "report"])
@pytest.mark.parametrize("sample", [SAMPLE, INFERENCE])
def test_a_log_is_never_replaced(tmp_path, sample, method):
    write, log = getattr(birl.load(sample), method), b"episode,state,action\n1,0,0\n"
    for name in ("log.csv", "log.nc", "log.html"):
        (tmp_path / name).write_bytes(log)
        with pytest.raises(birl.InputError, match="may be a log"):
            write(tmp_path / name)
    assert set(contents(tmp_path).values()) == {log}


@pytest.mark.parametrize("method", ["save", "report"])
def test_a_file_of_our_own_is_replaced_whatever_its_name(tmp_path, method):
    path = tmp_path / "latest"
    getattr(birl.load(SAMPLE), method)(path)
    first = path.read_bytes()
    getattr(birl.load(INFERENCE), method)(path)
    assert path.read_bytes() != first


@pytest.mark.parametrize("path", [None, 3, b"result.nc", "a\0b"])
def test_load_needs_a_path(path):
    with pytest.raises(birl.InputError, match="Give the path"):
        birl.load(path)


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize(
    ("sample", "group"),
    [(SAMPLE, "posterior"), (SAMPLE, "coverage"), (INFERENCE, "fit"), (INFERENCE, "posterior")],
)
def test_a_file_that_lacks_a_group_is_refused(tmp_path, sample, group, again):
    if again:
        birl.load(sample).save(sample := tmp_path / "again.nc")
    tree = xr.load_datatree(sample, engine="h5netcdf")
    tree.drop_nodes(group).to_netcdf(tmp_path / "part.nc", engine="h5netcdf")
    with pytest.raises(birl.InputError, match="not a whole result"):
        birl.load(tmp_path / "part.nc")


def test_a_file_opens_with_any_options_that_its_release_accepted(tmp_path):
    tree = xr.load_datatree(SAMPLE, engine="h5netcdf")
    plain = json.loads(tree.attrs["bayes_irl_result"])
    plain["settings"]["delta"] = 1e-6  # far too small for its 20 draws
    tree.attrs["bayes_irl_result"] = json.dumps(plain)
    tree.to_netcdf(tmp_path / "old.nc", engine="h5netcdf")
    assert birl.load(tmp_path / "old.nc").settings.delta == 1e-6
