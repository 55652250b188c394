import inspect
import shutil
from pathlib import Path

import pandas as pd
import pytest

import bayes_irl as birl
from bayes_irl.cli import schema
from bayes_irl.cli.study import read_inference_study, read_study
from bayes_irl.data.counts import space_of
from bayes_irl.dynamics.rules.dynamics import Dynamics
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


def test_the_policys_settings_go_beside_a_program(folder):
    path = edited(folder, "warmup =", "policy_by_stage = false\nwarmup =", "program.toml")
    model = read_study(path).options["model"]
    assert (model.policy_by_stage, model.dynamics.warmup) == (False, 50)


def test_the_inference_sample_keeps_its_meaning():
    study = read_inference_study(SAMPLES / "infer.toml")
    rule = {"fever": "clip(fever - (dose == 'high') + drift, 36, 39)"}
    assert study.options == {
        "reward": "-heat*(fever >= 38) - price*(dose == 'high')",
        "parameters": {"heat": "HalfNormal(5)", "price": "", "noise": "LogNormal(0, 1)"},
        "temperature": "noise",
        "vary": ["price"],
        "horizon": None,
        "discount": 0.9,
        "legal": "dose != 'none'",
        "delta": 0.1,
        "draws": 200,
        "seed": 7,
        "model": Dynamics(
            rule, shocks={"drift": [-2, -1, 0, 1]}, given={"drift": "dose"}, terminated="fever < 37"
        ),
    }
    assert list(study.experts[None]) == ["east", "trial", "west"]
    assert study.changes == [
        {"outcomes": {"doses": "dose == 'high'"}, "parameters": {"price": "price/2"}}
        | {"model": None},
        {
            "outcomes": {"hot": "fever >= 38"},
            "reward": "-heat*fever",
            "legal": "dose == 'low'",
            "over": "long-run",
            "model": Dynamics(rule, shocks={"drift": {-1: 0.25, 0: 0.75}}),
        },
    ]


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
    assert options(birl.infer) - elsewhere == keys(schema.InferKeys) - {"derive"}
    assert options(birl.Inference.what_if) - {"self"} == keys(schema.WhatIfKeys)
    assert options(Dynamics) == keys(schema.DynamicsKeys)
    assert options(birl.DirichletModel) - {"dynamics"} == keys(schema.DirichletKeys)
    assert options(birl.Program) - {"samples"} == keys(schema.ProgramKeys) - {"program"}


def test_the_keys_of_infer_and_what_if_go_straight_through(folder):
    (folder / "new.toml").write_text(
        '[log]\npath = "visits.csv"\nepisode = "patient"\nstate = []\naction = "dose"\n'
        'covariates = ["fever"]\nterminated = false\nmissing = { dose = ["?"] }\n'
        '[infer]\nreward = "a*fever"\nparameters = "a"\nvary = "a"\ntypes = 2\n'
        '[what_if]\noutcomes = { b = "1" }\nparameters = { a = [1, 2] }\nover = 12\nby = "stage"\n'
    )
    study = read_inference_study(folder / "new.toml")
    given = {"reward": "a*fever", "parameters": "a", "vary": "a", "types": 2}
    assert study.options == given | {"model": None}
    given = {"outcomes": {"b": "1"}, "parameters": {"a": [1, 2]}, "over": 12, "by": "stage"}
    assert study.changes == [given | {"model": None}]
    log = study.experts[None]
    assert (len(log.states), list(log.covariates)) == (1, ["fever"])


def test_another_log_is_found_from_the_working_directory(folder, tmp_path, monkeypatch):
    (tmp_path / "visits.csv").write_text((folder / "visits.csv").read_text().replace("east", "up"))
    monkeypatch.chdir(tmp_path)
    assert list(read_study("study/study.toml").experts) == ["east", "west"]
    assert list(read_study("study/study.toml", "visits.csv").experts) == ["up", "west"]


@pytest.mark.parametrize("path", ['"ward [a-z]/*.csv"', '["east.csv", "*/w*.csv", "trial.csv"]'])
def test_a_log_may_be_several_files_and_none_of_its_rows_counts_twice(tmp_path, path):
    folder = shutil.copytree(SAMPLES, tmp_path / "copy [1-2]")
    place = folder / "ward a"
    place.mkdir()
    for ward, rows in pd.read_csv(folder / "visits.csv").groupby("ward"):
        rows.to_csv((place if "[a-z]" in path or ward == "west" else folder) / f"{ward}.csv")
    study = read_study(edited(folder, '"visits.csv"', path))
    alone = read_study(SAMPLES / "study.toml")
    assert study.experts["west"].to_frame().equals(alone.experts["west"].to_frame())
    assert study.behavior.to_frame().equals(alone.behavior.to_frame())

    text = study.file.path.read_text()
    study.file.path.write_text(text.replace("where = \"ward == 'trial'\"", 'path = "*/west.csv"'))
    with pytest.raises(birl.InputError, match=r"west\.csv, row 2 is in the expert's log too"):
        read_study(study.file.path)


def test_a_log_and_a_table_may_each_have_an_encoding(folder):
    text = (SAMPLES / "visits.csv").read_text().replace("east", "Łódź")
    (folder / "visits.csv").write_text(text, encoding="cp1250")
    (folder / "tariff.csv").write_text("dose,价格\nlow,1\nhigh,2\n", encoding="gbk")
    text = TEXT.replace("[log]", '[log]\nencoding = "cp1250"')
    (folder / "study.toml").write_text(
        text.replace('tariff.csv"', 'tariff.csv", keys = "dose", encoding = "gbk"')
    )
    study = read_study(folder / "study.toml")
    assert "Łódź" in study.experts and "价格" in study.rewards


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(folder, encoding):
    text = TEXT.replace("cool =", '"fièvre" =').replace("\n", "\r\n")
    (folder / "study.toml").write_bytes(text.encode(encoding))
    study = read_study(folder / "study.toml")
    assert study.rewards["fièvre"] == "-1*(fever >= 38)"
    assert ("Windows-1252, which gives 'fièvre'" in str(study.file.notes)) == (encoding == "cp1252")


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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('\nreward = "-heat*(f', '\nrewards = "-heat*(f', r"\[infer\].*Did you mean 'reward'"),
        ("vary =", "threshold =", r"\[infer\].*belongs under \[screen\]"),
        ("discount =", "discont =", r"\[screen\].*Did you mean 'discount'"),
        ('over = "long-run"', "over = 1.5", r"\[what_if\].*a whole number of decisions"),
        ('over = "long-run"', 'over = "long run"', r"\[what_if\].*Did you mean 'long-run'"),
        ('outcomes = { hot = "fever >= 38" }', "", "Give outcomes"),
        ('hot = "fever >= 38"', 'hot = "fever = 38"', "outcome 'hot'.*a single ="),
        ("given.drift", "support = 'true'\ngiven.drift", r"\[screen\].*different kinds of model"),
        ("-1 = 0.25", "-1 = 0.5", r"\[what_if\].*the sum is 1.25"),
    ],
)
def test_a_slip_in_an_inference_is_named(folder, old, new, message):
    with pytest.raises(birl.InputError, match=f"^infer.toml.*{message}"):
        read_inference_study(edited(folder, old, new, "infer.toml"))
