import copy
import io
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from results import world

import bayes_irl as birl
from bayes_irl import cli
from bayes_irl._util.checks import check_table, make_check
from bayes_irl.cli import commands, demo
from bayes_irl.cli.study import read_inference_study, read_study
from bayes_irl.inference.result import restored_inference
from bayes_irl.results.store import read_file


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "_keep_compiled_programs", lambda: None)
    return lambda line: (cli.main(line.split()), *capsys.readouterr())


def write_study(frame, extra=""):
    def pairs(values):
        return "".join(f"{json.dumps(k)} = {json.dumps(v)}\n" for k, v in values.items())

    frame.to_csv("log.csv", index=False)
    Path("study.toml").write_text(
        f'[log]\npath = "log.csv"\nnext_state = "next_state"\nterminated = false\n{extra}\n'
        f"[screen]\n{pairs(world.OPTIONS)}[rewards]\n{pairs(world.REWARDS)}"
    )


def test_screen_gives_the_answer_that_python_gives(run):
    write_study(world.frame())
    log = birl.read_log("log.csv", next_state="next_state", terminated=False)
    expected = birl.screen(log, world.REWARDS, **world.OPTIONS)
    status, out, err = run("screen study.toml --out new/folder")
    assert (status, out) == (0, f"{expected}\n")
    assert "Wrote" in err

    assert birl.load("new/folder/result.nc").table.equals(expected.table)
    sheet = pd.read_csv("new/folder/result.csv")
    assert sheet["reward"].tolist() == [r"$\frac$ <b>", "'=1+1", "零 θ"]
    rows = json.loads(Path("new/folder/result.json").read_text())
    assert [row["upper"] for row in rows] == expected.table["upper"].tolist()
    assert json.loads(run("screen study.toml --format json")[1]) == rows

    assert run("report new/folder/result.nc --out again.html")[:2] == (0, "again.html\n")
    assert Path("again.html").read_bytes() == Path("new/folder/result.html").read_bytes()


def test_each_group_gets_its_own_verdicts_and_files(run, monkeypatch):
    monkeypatch.setattr(birl.Result, "report", lambda _, path: path.touch())
    both = pd.concat([world.frame(0.9).assign(who="../a"), world.frame(0.1).assign(who="=b")])
    write_study(both.assign(episode=both["who"] + both["episode"].astype(str)), 'by = "who"')
    status, out, _ = run("screen study.toml --format csv --out here")
    verdicts = pd.read_csv(io.StringIO(out)).groupby("group")["verdict"].agg(list)
    assert status == 0
    assert verdicts["../a"][:2] == ["compatible", "incompatible"]
    assert verdicts["'=b"][:2] == ["incompatible", "compatible"]
    assert sorted(os.listdir("here")) == [
        f"result_{group}.{suffix}" for group in "ab" for suffix in ("csv", "html", "json", "nc")
    ]


def test_ctrl_c_in_the_last_group_leaves_the_old_files_of_every_group(run, monkeypatch):
    def report(_, path):
        if path.stem == "result_b":
            signal.raise_signal(signal.SIGINT)

    def leave(status):
        """The process would end here, so nothing may be left to clean up."""
        left.update({path.name: path.read_text() for path in Path("here").iterdir()})
        sys.exit(status)

    left = {}
    monkeypatch.setattr(os, "_exit", leave)

    saved = birl.load(Path(__file__).parent / "screening/samples/version_1.nc")
    monkeypatch.setattr(birl, "screen", lambda *_, **__: saved)
    monkeypatch.setattr(birl.Result, "report", report)
    write_study(world.frame().assign(who=["a"] * 120 + ["b"] * 120), 'by = "who"')
    os.mkdir("here")
    Path("here/result_a.csv").write_text(old := "reward,lower,upper,note")
    with pytest.raises(SystemExit, match="130"):
        run("screen study.toml --out here")
    assert left == {"result_a.csv": old}


def test_ctrl_c_inside_a_callback_stops_the_command(tmp_path):
    """Python drops an exception that arises in a callback of the collector, and JAX has one."""
    script = (
        "import gc, signal; from bayes_irl.cli import commands;"
        "gc.disable(); gc.callbacks.append(lambda *_: signal.raise_signal(signal.SIGINT));"
        "commands._study = lambda _: (gc.collect(), print('went on'));"
        "commands.main(['infer', 'study.toml'])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (130, b"", b"")


@pytest.mark.parametrize("job", ["screen", "infer"])
def test_every_failed_check_reaches_every_output(run, monkeypatch, job):
    """The screen has more notes than are printed, and the fit's own notes lack the failures."""
    faults = [make_check(None, name, False, 2, 0, 1, fault=f"Bad {name}.") for name in ("x", "y")]
    if job == "screen":
        many = [make_check(None, "x", False, 2, 0, 1, fault=f"Also {n}.") for n in range(20)]
        result = world.made_up([0, 3], [1, 4], checks=[faults[0], *many, faults[1]])
    else:
        saved = read_file(Path(__file__).parent / "inference/samples/version_1.nc")
        saved.estimation = replace(saved.estimation, checks=check_table(faults))
        result = restored_inference(saved)
    monkeypatch.setattr(birl, job, lambda *_, **__: result)
    write_study(world.frame())
    with Path("study.toml").open("a") as file:
        file.write('[infer]\nreward = "a*action"\nparameters = "a"\n')
    _, text, err = run(f"{job} study.toml --out here")
    assert "Failed checks: x, y." in text and "Failed checks: x, y." in err
    (page,), (sheet,), (data,) = (Path("here").glob(f"*.{x}") for x in ("html", "csv", "json"))
    page = page.read_text(encoding="utf-8")
    assert "Failed checks: x, y." in page
    monkeypatch.setattr(type(result), "report", None)
    notes = [*pd.read_csv(sheet)["note"], *(row["note"] for row in json.loads(data.read_text()))]
    quiet = run(f"{job} study.toml --format csv")[2]
    for output in (text, result._repr_html_(), page, quiet, *notes):
        assert "Bad x." in output and "Bad y." in output


def test_no_command_writes_over_the_log(run):
    write_study(world.frame())
    shutil.copy(Path(__file__).parent / "screening/samples/version_1.nc", "saved.nc")
    before = Path("log.csv").read_bytes()
    shutil.copy("log.csv", "result.csv")
    for line in ("report saved.nc --out log.csv", "screen study.toml --log result.csv --out ."):
        assert run(line)[0] == 2
    assert Path("log.csv").read_bytes() == Path("result.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("screen absent.toml", "Cannot read absent.toml"),
        ("screen log.csv", "is not TOML"),
        ("screen study.toml --log absent.csv", "Cannot read absent.csv"),
        ("screen study.toml --out log.csv", "cannot be used as a folder"),
        ("infer study.toml", "[infer]: Give reward"),
        ("report log.csv", "not a whole result file"),
        ("inspect log.csv --state stat", "Did you mean 'state'"),
        ("inspect log.csv --out study.toml", "already exists"),
    ],
)
def test_bad_input_is_one_message_and_status_2(run, line, words):
    write_study(world.frame())
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert words in err


def test_inspect_counts_and_drafts_a_study_that_reads(run):
    Path("my.csv").write_text(
        "Bus ID;Period;wear;my choice\n1;0;0;keep\n1;1;1;swap\n1;2;0;keep\n2;0;0;keep\n2;2;1;keep\n"
    )
    assert "name columns with --state and --action" in run("inspect my.csv")[1]
    os.mkdir("sub")
    status, out, _ = run("inspect my.csv --state wear --action my_choice --out sub/study.toml")
    assert status == 0
    assert "2, of 2 to 3 decisions" in out
    assert "2 of 4 state-action pairs" in out
    assert "gap" in out

    draft = Path("sub/study.toml")
    assert tomllib.loads(draft.read_text())["log"] == {
        "path": "../my.csv",
        "episode": "Bus ID",
        "step": "Period",
        "state": "wear",
        "action": "my_choice",
    }
    text = draft.read_text()
    for line in ("terminated = true", "discount", "threshold", "first"):
        text = text.replace(f"# {line}", line)
    draft.write_text(text)
    assert read_study(draft).rewards == {"first": "-1*(my_choice == 'swap')"}
    assert "2 end the process, 0 are cut off" in run("inspect sub/study.toml")[1]


def test_inspect_drafts_rules_that_a_study_file_reads(run):
    random = np.random.default_rng(0)
    choice = random.choice(["rest", "study"], (30, 8))
    years = np.cumsum(choice == "study", axis=1) - (choice == "study")
    episode, age = np.indices(choice.shape)
    columns = {"episode": episode, "age": age, "école années": years, "action": choice}
    pd.DataFrame({name: cells.ravel() for name, cells in columns.items()}).to_csv("log.csv")
    line = ["inspect", "log.csv", "--terminated", "false", "--state", "age", "école années"]
    assert cli.main([*line, "--out", "study.toml"]) == 0
    out = run("inspect study.toml")[1]
    assert "- age counts up by 1." in out and '# next.age = "age + 1"' in out

    draft = Path("study.toml")
    text = re.sub(r"^# (?!These)", "", draft.read_text(encoding="utf-8"), flags=re.M)
    draft.write_text(text, encoding="utf-8")
    rules = birl.Dynamics(
        {"age": "age + 1", "école années": "`école années` + (action == 'study')"}
    )
    assert read_study(draft).options["model"] == rules
    assert read_inference_study(draft).options == {
        "reward": "-cost*(action == 'study')",
        "parameters": ["cost"],
        "discount": 0.99,
        "model": rules,
    }


def test_a_reader_that_leaves_early_loses_no_file(run, monkeypatch):
    write_study(world.frame())
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        assert run("inspect log.csv --out draft.toml")[0] == 0
    assert 'path = "log.csv"' in Path("draft.toml").read_text()


@pytest.fixture(scope="module")
def demonstrated():
    log = demo.simulated_log()
    return log, demo.screen_prices(log), demo.infer_prices(log)


@pytest.mark.slow
def test_the_demo_shows_both_jobs_beside_the_truth(run, monkeypatch, demonstrated):
    _, screened, inferred = demonstrated
    table, truth = screened.result.table, screened.truth
    threshold = screened.result.settings.threshold
    assert table["verdict"].tolist() == ["compatible", "incompatible", "undecided"]
    assert truth["true costs"] < threshold < truth["cheap parts"]
    assert (abs(table[["lower", "upper"]] / threshold - 1) > 0.4).all(axis=None)
    found = inferred.table  # an interval is 3.3 standard errors wide
    assert (abs(found["median"] - found["true"]) < found["upper"] - found["lower"]).all()

    monkeypatch.setattr(demo, "screen_prices", lambda _: screened)
    monkeypatch.setattr(demo, "infer_prices", lambda _: inferred)
    for kind in (birl.Result, birl.Inference):
        monkeypatch.setattr(kind, "report", lambda _, path, **__: path.touch())
    status, out, _ = run("demo --out here")
    last = {line.split("  ")[0]: line.split()[-1] for line in out.splitlines() if line}
    assert status == 0
    assert float(last["cheap parts"]) == pytest.approx(truth["cheap parts"], rel=0.01)
    assert last["price"] == "12"
    assert max(map(len, out.splitlines())) <= 80
    assert birl.load("here/inference.nc").table.equals(inferred.found.table)
    assert birl.load("here/result.nc").table.equals(table)


INFER = """
[log]
path = "log.csv"
next_state = "next_state"
terminated = false
{by}
[screen]
horizon = 20
[infer]
reward = "-wear*state - price*(action == 1)"
parameters = ["wear", "price"]
legal = "action != 2"
draws = 400
{vary}
[what_if]
outcomes = {{ "=new <b>" = "action == 1" }}
parameters = {{ price = "price/2" }}
assume = "model"
"""


@pytest.mark.slow
def test_infer_gives_the_answer_that_python_gives(run, demonstrated):
    log, _, (found, what_if, _) = demonstrated
    log.to_frame().to_csv("log.csv", index=False)
    Path("study.toml").write_text(INFER.format(by="actions = [0, 1, 2]", vary=""))
    status, out, err = run("infer study.toml --out here")
    assert status == 0
    assert "The .nc file holds the logs' decisions" in err
    assert Path("here/inference.nc").stat().st_mode & 0o777 == 0o600
    assert out.startswith(f"{found}\n\nWhat if price = price/2?")

    saved = birl.load("here/inference.nc")
    pd.testing.assert_frame_equal(saved.table, found.table)
    sheet = pd.read_csv("here/inference.csv", index_col="quantity")
    assert sheet.loc["price", "mle"] == pytest.approx(found.table.loc["price", "mle"])
    assert sheet.loc["'=new <b> after", "upper"] == pytest.approx(
        what_if.table["after_upper"].item()
    )
    rows = json.loads(Path("here/inference.json").read_text())
    assert [row["what_if"] for row in rows] == [None] * 2 + ["price = price/2"] * 3

    page = Path("here/inference.html").read_text(encoding="utf-8")
    assert "=new &lt;b&gt;" in page
    assert run("report here/inference.nc --out again.html")[0] == 0
    assert Path("again.html").read_text(encoding="utf-8") == page

    before = {path: path.read_bytes() for path in Path("here").iterdir()}
    Path("study.toml").write_text(INFER.format(by="", vary="").replace("price/2", "prise/2"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(birl, "infer", lambda *_, **__: found)
        status, out, err = run("infer study.toml --out here")
    assert (status, out) == (2, f"{found}\n")
    assert "[what_if]" in err and "Did you mean 'price'" in err
    assert {path: path.read_bytes() for path in Path("here").iterdir()} == before


SHOPPERS = """
[log]
path = "log.csv"
state = []
covariates = ["price", "rich"]
terminated = false
[infer]
reward = "(taste - thrift*price)*action"
parameters = ["taste", "thrift"]
types = 2
vary = ["taste"]
shares = ["rich"]
derive = { worth = "taste/thrift" }
draws = 0
[[what_if]]
outcomes = { sales = "action" }
parameters = { taste = ["taste", "taste + 1"] }
over = "log"
by = "rich"
[[what_if]]
outcomes = { sales = "action" }
columns = { price = "price + 1" }
over = "log"
welfare = "thrift"
"""


def test_types_derived_quantities_and_sweeps_reach_every_output(run):
    """Simulated shoppers, of whom the rich are more often keen."""
    rng, person = np.random.default_rng(0), np.arange(60).repeat(20)
    rich, price = person % 2, 2 * rng.random(len(person))
    keen = rng.random(60)[person] < 0.1 + 0.5 * rich
    bought = 1 * (3 * keen - 1.5 * price + rng.logistic(size=len(person)) > 0)
    columns = {"episode": person, "price": price, "rich": rich, "action": bought}
    pd.DataFrame(columns).to_csv("log.csv", index=False)
    Path("study.toml").write_text(SHOPPERS)
    status, out, _ = run("infer study.toml --out here")
    saved, sheet = birl.load("here/inference.nc"), pd.read_csv("here/inference.csv")
    assert status == 0 and out.startswith(f"{saved}\n")
    assert "1,200 decisions" in out.splitlines()[0]
    page = Path("here/inference.html").read_text(encoding="utf-8")
    for words in ("Each type", "Derived quantities", "worth", "welfare", "taste + 1"):
        assert words in out and words in page

    def cells(quantity):
        return sheet.loc[sheet["quantity"] == quantity, "mle"].tolist()

    taste, thrift = saved.table["mle"]
    assert cells("worth") == pytest.approx([taste / thrift])
    assert cells("share") == pytest.approx(saved.membership.mean().tolist(), abs=0.01)
    sweep, dearer = (answer.table for answer in saved.what_ifs.values())
    assert cells("sales after") == pytest.approx([*sweep["after"], dearer.loc["sales", "after"]])
    assert sheet.loc[sheet["quantity"] == "sales after", "rich"].tolist()[:4] == [0, 1, 0, 1]
    sales = dearer.loc["sales"]  # the loss is the area under the demand curve
    assert sales["after"] < -cells("welfare change")[0] < sales["before"]

    Path("study.toml").write_text(SHOPPERS.replace("taste/thrift", "taste/thirft"))
    status, out, err = run("infer study.toml")
    assert (status, out) == (2, "") and "Did you mean 'thrift'" in err


def test_a_failed_check_is_printed_once_however_many_what_ifs_there_are(run, monkeypatch):
    saved = read_file(Path(__file__).parent / "inference/samples/version_1.nc")
    fault = make_check(None, "x", False, 2, 0, 1, fault="Bad x. Mend it.")
    saved.estimation = replace(saved.estimation, checks=check_table([fault]))
    found, answer = restored_inference(saved), saved.what_ifs["half"]
    noted = replace(answer, table=answer.table.assign(note="Bad x. Mend it. Its own note."))
    found.what_if = lambda **_: noted
    monkeypatch.setattr(birl, "infer", lambda *_, **__: found)
    world.frame().to_csv("log.csv")
    Path("study.toml").write_text(INFER.format(by="", vary=""))
    for text in (run("infer study.toml")[1], found.report()):
        assert (text.count("Bad x."), text.count("Its own note.")) == (1, 1)


@pytest.mark.parametrize("vary", ["", 'vary = ["price"]'])
def test_groups_are_fitted_apart_unless_a_parameter_varies(run, monkeypatch, vary):
    saved = read_file(Path(__file__).parent / "inference/samples/version_1.nc")
    found, what_if = restored_inference(saved), saved.what_ifs["half"]
    groups = pd.concat({"a": found.table[1:], "b": found.table[1:]}, names=["group"])
    experts = []

    def infer(expert, **options):
        experts.append(expert)
        own = copy.copy(found)
        own.groups, own.what_if = groups if options.get("vary") else None, lambda **_: what_if
        return own

    monkeypatch.setattr(birl, "infer", infer)
    world.frame().assign(who=["a"] * 120 + ["b"] * 120).to_csv("log.csv")
    Path("study.toml").write_text(INFER.format(by='by = "who"', vary=vary))
    rows = json.loads(run("infer study.toml --format json")[1])
    prices = [row["group"] for row in rows if row["quantity"] == found.table.index[1]]
    assert prices == ([None, "a", "b"] if vary else ["a", "b"])
    assert [len(expert) for expert in experts] == ([2] if vary else [120, 120])


def test_the_command_starts_light_and_keeps_compiled_programs_in_the_cache_folder():
    script = (
        "import os, sys, platformdirs; from bayes_irl.cli import commands as cli;"
        "cli._parser().format_help();"
        "cli._keep_compiled_programs(); assert not {'jax', 'numpy', 'pandas'} & set(sys.modules);"
        "assert os.environ['JAX_COMPILATION_CACHE_DIR'].startswith(platformdirs.user_cache_dir())"
    )
    bare = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    done = subprocess.run([sys.executable, "-c", script], env=bare, capture_output=True)
    assert done.returncode == 0, done.stderr


def test_python_m_is_the_command_and_the_citation_has_its_version():
    done = subprocess.run([sys.executable, "-m", "bayes_irl", "--version"], capture_output=True)
    assert done.stdout.decode().split() == ["bayes-irl", birl.__version__]
    citation = (Path(__file__).parents[1] / "CITATION.cff").read_text().splitlines()
    assert f"version: {birl.__version__}" in citation
