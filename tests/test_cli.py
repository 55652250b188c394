import io
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from results import world

import bayes_irl as birl
from bayes_irl import cli
from bayes_irl.cli import commands, demo
from bayes_irl.cli.study import read_study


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
            raise KeyboardInterrupt

    saved = birl.load(Path(__file__).parent / "screening/samples/version_1.nc")
    monkeypatch.setattr(birl, "screen", lambda *_, **__: saved)
    monkeypatch.setattr(birl.Result, "report", report)
    write_study(world.frame().assign(who=["a"] * 120 + ["b"] * 120), 'by = "who"')
    os.mkdir("here")
    Path("here/result_a.csv").write_text("old")
    status, _, err = run("screen study.toml --out here")
    assert (status, "Wrote" in err) == (130, False)
    assert {path.name: path.read_text() for path in Path("here").iterdir()} == {
        "result_a.csv": "old"
    }


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("screen absent.toml", "Cannot read absent.toml"),
        ("screen log.csv", "is not TOML"),
        ("screen study.toml --log absent.csv", "Cannot read absent.csv"),
        ("screen study.toml --out log.csv", "cannot be used as a folder"),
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


def test_a_reader_that_leaves_early_loses_no_file(run, monkeypatch):
    write_study(world.frame())
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        assert run("inspect log.csv --out draft.toml")[0] == 0
    assert 'path = "log.csv"' in Path("draft.toml").read_text()


def test_the_demo_shows_all_three_verdicts_beside_the_truth(run, monkeypatch):
    result, truth = demo.run_demo()
    table, threshold = result.table, result.settings.threshold
    assert table["verdict"].tolist() == ["compatible", "incompatible", "undecided"]
    assert truth["true costs"] < threshold < truth["cheap parts"]
    assert (abs(table[["lower", "upper"]] / threshold - 1) > 0.4).all(axis=None)

    monkeypatch.setattr(demo, "run_demo", lambda: (result, truth))
    status, out, _ = run("demo")
    row = next(line for line in out.splitlines() if line.startswith("cheap parts"))
    assert status == 0
    assert float(row.split()[-1]) == pytest.approx(truth["cheap parts"], rel=0.01)
    assert max(map(len, out.splitlines())) <= 80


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
