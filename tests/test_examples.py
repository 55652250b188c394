"""Each example runs, at a small size."""

import runpy
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayes_irl as birl
from bayes_irl.cli.study import read_inference_study, read_study

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run_script


def test_made_up_bus_files_become_a_log_that_the_study_reads(run, tmp_path):
    sizes = runpy.run_path(str(EXAMPLES / "buses/make_log.py"))["NUMBERS_PER_BUS"]
    for bus, (name, size) in enumerate(sizes.items()):
        header = [bus, 1, 75, 6, 75, 10_000, 0, 0, 0, 1, 75]
        np.savetxt(tmp_path / f"{name}.ASC", [*header, *4000 * np.arange(size - 11)], "%d")
    run("buses/make_log.py", tmp_path, tmp_path / "log.csv")
    study = read_study(EXAMPLES / "buses/study.toml", tmp_path / "log.csv")
    months = study.experts[None].to_frame()
    assert months["state"].tolist()[:5] == [0, 0, 1, 0, 1]
    assert np.flatnonzero(months["decision"]).tolist() == [2]


def test_the_real_bus_files_give_the_published_log(run, tmp_path, shared_data):
    run("buses/make_log.py", shared_data / "rust_bus/raw", tmp_path / "log.csv")
    made = pd.read_csv(tmp_path / "log.csv")
    assert (len(made), made["decision"].sum()) == (15_568, 124)
    assert made.equals(pd.read_csv(shared_data / "rust_bus/bus_engines.csv")[made.columns])


def test_a_raw_file_of_careers_gives_the_published_log(run, tmp_path, shared_data):
    """The raw file is made again from the log's own columns, less those that the script counts."""
    log = pd.read_csv(shared_data / "careers/careers.csv")
    codes = {"school": 1, "home": 2, "white": 3, "blue": 4, "military": 5}
    raw = log[["id", "age", "school", "choice", "wage"]].assign(choice=log["choice"].map(codes))
    raw[::-1].to_csv(tmp_path / "raw", sep=" ", header=False, index=False, na_rep=".")
    run("careers/make_log.py", tmp_path / "raw", tmp_path / "log.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "log.csv"), log)


def test_the_yogurt_study_gives_the_known_figures(shared_data):
    log = shared_data / "choices/yogurt_long.csv"
    study = read_inference_study(EXAMPLES / "yogurt/study.toml", log)
    study.options["draws"] = 0
    found = study.answer(None, lambda _: None)
    assert found.derived.iloc[0][["mle", "se"]].tolist() == pytest.approx([1.3406, 0.582], rel=0.01)
    (answer,) = found.what_ifs.values()
    assert answer.table["change"].tolist() == pytest.approx([-0.0724, -0.2955], abs=1e-4)


@pytest.mark.slow
def test_gymnasium_task(run, capsys):
    found = run("gymnasium_task.py", "--episodes", 100, "--draws", 20)
    assert found["truth"]["reach the goal"] == pytest.approx(0, abs=1e-9)
    assert found["result"].table.loc["finish quickly", "verdict"] == "incompatible"
    assert "simulated" in capsys.readouterr().out


def test_the_clinicians_of_icu_sepsis_fall_short_by_the_published_amount():
    path = distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    with np.load(path) as data:
        ward = birl.MDP(data["tx_mat"], data["d_0"], terminal=[713, 714, 715])
        clinicians = data["expert_policy"]
    found = birl.noncompatibility(ward, clinicians, {"survival": "next_state == 714"}, discount=1)
    assert found.item() == pytest.approx(0.8751 - 0.7818, abs=2e-4)


@pytest.mark.slow
def test_icu_sepsis(run, capsys):
    found = run("icu_sepsis.py", "--episodes", 100, "--draws", 4)
    # Without a horizon, the published returns are 0.8751 and 0.7818.
    assert found["truth"]["survival"] == pytest.approx(0.8751 - 0.7818, abs=0.01)
    assert found["result"].table.loc["survival", "verdict"] != "incompatible"
    assert "simulated" in capsys.readouterr().out
