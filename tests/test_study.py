import inspect
import shutil
from pathlib import Path

import pytest

import bayes_irl as birl
from bayes_irl.cli import schema
from bayes_irl.cli.study import read_study
from bayes_irl.data.space import space_of
from bayes_irl.rewards.batch import tabulate

SAMPLES = Path(__file__).parent / "studies" / "v1"
TEXT = (SAMPLES / "study.toml").read_text()


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "study")


def edited(folder, old, new, name="study.toml"):
    text = (SAMPLES / name).read_text()
    assert text.count(old) == 1
    (folder / name).write_text(text.replace(old, new), encoding="utf-8")
    return folder / name


def test_the_version_1_sample_keeps_its_meaning():
    study = read_study(SAMPLES / "study.toml")
    assert study.options == {
        "threshold": 0.25,
        "horizon": 3,
        "discount": 0.9,
        "suboptimality": [0, 0.1],
        "scale": "relative",
        "delta": 0.1,
        "draws": 200,
        "seed": 7,
        "legal": "dose != 'none'",
        "uncovered": "prior",
        "objective": birl.Entropy(0.5),
        "model": birl.DirichletModel(0.5, 2, "next_fever <= fever + 2 or terminated", False, True),
    }
    assert list(study.experts) == ["east", "west"]
    east = study.experts["east"]
    assert east.actions.tolist() == ["low", "high", "none"]
    assert east.to_frame()[["patient", "fever", "dose", "terminated"]].to_numpy().tolist() == [
        [1, 39, "high", False],
        [1, 38, "low", False],
        [1, 36, "low", True],
        [2, 38, "high", False],
        [2, 36, "low", True],
    ]
    assert study.behavior.to_frame()["fever"].tolist() == [36, 38]

    legal = [[True, True, False]] * 3
    batch = tabulate(study.rewards, space_of(east), horizon=3, legal=legal)
    assert dict(zip(study.rewards, batch.pair[0, 2, 1].tolist(), strict=True)) == {
        "cool": -1,
        "a day's cost": -1,
        "tariff": -2.5,
        "old price": -3,
        "new price": -4.25,
        "mixed: a=1, b=0.5": -1.5,
        "mixed: a=2, b=0.5": -2.5,
    }


def test_the_version_1_program_sample_keeps_its_meaning():
    study = read_study(SAMPLES / "program.toml")
    model, log = study.options["model"], study.experts[None]
    assert model.function.__name__ == "stay"
    assert (model.warmup, model.target_accept, model.max_tree_depth) == (50, 0.8, 5)
    assert model.dense_mass
    assert (len(log), len(log.episodes)) == (10, 1)
    assert log.states.tolist() == ["west", "trial", "east"]


def test_a_file_reaches_every_option_that_it_can_hold():
    def options(function):
        return set(inspect.signature(function).parameters)

    def keys(section):
        return set(section.__struct_fields__)

    assert options(birl.read_logs) - {"source"} == keys(schema.LogKeys) - {"path"}
    assert options(birl.read_log) - {"source"} == keys(schema.ReadingKeys) - {"path"}
    assert options(birl.read_rewards) - {"source"} == keys(schema.TableKeys) - {"path"}
    elsewhere = {"expert", "behavior", "rewards", "progress", "executor"}
    assert options(birl.screen) - elsewhere == keys(schema.ScreenKeys) - {"temperature"}
    assert options(birl.DirichletModel) == keys(schema.DirichletKeys)
    assert options(birl.Program) - {"samples"} == keys(schema.ProgramKeys) - {"program"}


def test_another_log_is_found_from_the_working_directory(folder, tmp_path, monkeypatch):
    (tmp_path / "visits.csv").write_text((folder / "visits.csv").read_text().replace("east", "up"))
    monkeypatch.chdir(tmp_path)
    assert list(read_study("study/study.toml").experts) == ["east", "west"]
    assert list(read_study("study/study.toml", "visits.csv").experts) == ["up", "west"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(folder, encoding):
    text = TEXT.replace("cool =", '"fièvre" =').replace("\n", "\r\n")
    (folder / "study.toml").write_bytes(text.encode(encoding))
    assert read_study(folder / "study.toml").rewards["fièvre"] == "-1*(fever >= 38)"


def test_a_no_break_space_is_a_space_unless_it_is_quoted(folder):
    study = read_study(edited(folder, "cool = ", '\r\xa0"so\xa0cool"\xa0=\xa0'))
    assert study.rewards["so\xa0cool"] == "-1*(fever >= 38)"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format_version = 1", "format_version = 2\n[future]", "format version 2.*Upgrade"),
        ("threshold =", "treshold =", r"\[screen\].*'treshold'.*Did you mean 'threshold'"),
        ("[behavior]", "[behaviour]", "Did you mean 'behavior'"),
        ("[behavior]", "[[behavior]]", "behavior must be a section"),
        ("[behavior]", "discount = 1\n[behavior]", r"\[log\].*belongs under \[screen\]"),
        ("seed = 7", "concentration = 7", r"belongs under \[screen.model\]"),
        ("\nconcentration", "\nconcentraton", "Did you mean 'concentration'"),
        ("\nconcentration", '\nprogram = "stay.py"\nconcentration', "program belong to different"),
        ("threshold = 0.25\n", "", "Give threshold"),
        ("threshold = 0.25", 'threshold = "0.25"', "threshold must be a number"),
        ("threshold = 0.25", "threshold = 0,25", "line 22.*'threshold = 0,25'"),
        ("suboptimality = [0, 0.1]", "suboptimality = 0.1", "suboptimality must be"),
        ("by_stage = true", "by_stage = True", "lower case"),
        ('step = "day"', "step = “day”", "straight quotes"),
        ('"visits.csv"', r'"data\new.csv"', "backslash"),
        ('"visits.csv"', '"visit.csv"', r"\[log\]: Cannot read"),
        ('terminated = "done"\n', "", "Say how episodes end"),
        ('objective = "entropy"', "", "temperature needs"),
        ("ward == 'trial'", "ward != 'east'", "row 8 is in the expert's log too"),
        ("cool =", "v1.2 =", "has a dot in quotes"),
        ("cool =", '"old price" =', "Two rewards are named 'old price'"),
        ("keys =", "key =", "Did you mean 'keys'"),
        ('keys = ["dose"]', "keys = 3", "keys must be the label columns.*not 3"),
        ("grid =", "grids =", "'grids'.*Did you mean 'grid'"),
        ("b = [0.5]", "c = [0.5]", "'mixed'.*no parameter 'c'"),
    ],
)
def test_a_slip_is_named(folder, old, new, message):
    with pytest.raises(birl.InputError, match=f"^study.toml.*{message}"):
        read_study(edited(folder, old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"stay"', '"stays"', "Did you mean 'stay'"), ('"stay.py"', '"go.py"', "no Python file")],
)
def test_a_missing_program_is_named(folder, old, new, message):
    with pytest.raises(birl.InputError, match=message):
        read_study(edited(folder, old, new, "program.toml"))
