"""The `bayes-irl` command. Each command imports what it needs, so that `--help` is quick."""

import argparse
import io
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs

import bayes_irl as birl
from bayes_irl._util.errors import InputError
from bayes_irl._util.files import discard_drafts, replacing, together

_OUT = "write {0}.nc, {0}.html (the report), {0}.csv and {0}.json into this folder"
_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status: 0 whatever the verdicts, or 2 for bad input."""
    arguments = _parser().parse_args(argv)
    _keep_compiled_programs()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    before = signal.signal(signal.SIGINT, _stop)
    try:
        arguments.run(arguments)
    except InputError as error:
        _say(f"bayes-irl: {error}")
        return 2
    except MemoryError:
        _say("bayes-irl: The memory ran out. Use fewer rows, states, rewards or draws.")
        return 2
    finally:
        signal.signal(signal.SIGINT, before)
    return 0


def _stop(*_: object) -> None:
    """Ctrl-C exits at once. A KeyboardInterrupt would be lost if it arose in a callback of JAX."""
    try:
        discard_drafts()
    finally:
        os._exit(_INTERRUPTED)


def _keep_compiled_programs() -> None:
    """JAX reads these when it is imported. Most of a small run is compiling."""
    folder = platformdirs.user_cache_path("bayes-irl", appauthor=False) / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _show(text: object, end: str = "\n") -> None:
    """If the reader has left, as `head` does, the files of `--out` must still be written."""
    try:
        print(text, end=end, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayes-irl",
        description="Which reward was this expert optimising, and how sure can you be?",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {birl.__version__}")
    commands = parser.add_subparsers(title="commands", required=True)

    def command(name: str, run: object, purpose: str) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        made.set_defaults(run=run)
        return made

    demo = command("demo", _demo, "screen and infer on a simulated log, beside the truth")
    demo.add_argument("--out", metavar="DIR", type=_path, help="write the reports and tables here")

    inspect = command("inspect", _inspect, "describe a log, and draft a study file for it")
    inspect.add_argument("log", metavar="LOG", type=_path, help="a log, or a study file")
    for role in ("episode", "state", "action", "next-state"):
        inspect.add_argument(f"--{role}", nargs="+", metavar="COLUMN", help="one or several")
    inspect.add_argument("--step", metavar="COLUMN", help="step numbers, dates or times")
    inspect.add_argument("--terminated", metavar="RULE", help="true, false, a column or a formula")
    inspect.add_argument("--where", metavar="FORMULA", help="the rows to keep")
    inspect.add_argument("--out", metavar="STUDY.toml", type=_path, help="write the draft here")

    for name, purpose, stem in (
        ("screen", "give a verdict on each reward of a study file", "result"),
        ("infer", "find the parameters of a study file's reward, and what-if", "inference"),
    ):
        job = command(name, _study, purpose)
        job.set_defaults(job=name, stem=stem)
        job.add_argument("study", metavar="STUDY.toml", type=_path, help="the study file")
        job.add_argument("--log", metavar="FILE", type=_path, help="use this as the expert's log")
        job.add_argument("--out", metavar="DIR", type=_path, help=_OUT.format(stem))
        job.add_argument(
            "--format", choices=("table", "csv", "json"), default="table", help="what to print"
        )

    report = command("report", _report, "make a web page from a saved result")
    report.add_argument("result", metavar="RESULT.nc", type=_path, help="from --out or save")
    report.add_argument("--out", metavar="FILE", type=_path, help="by default, RESULT.html")
    return parser


def _demo(arguments: argparse.Namespace) -> None:
    from bayes_irl.cli import demo
    from bayes_irl.results.exports import reserve, rows_of, write_files

    out = arguments.out
    stems = [reserve(out, [None], stem)[None] for stem in ("result", "inference") if out]
    _show(demo.STORY)
    _say("(The first run also compiles.)")
    log = demo.simulated_log()
    _show(f"\n{(screened := demo.screen_prices(log))}")
    _show(f"\n{(inferred := demo.infer_prices(log))}")
    if stems:
        with together():
            pairs = zip((screened.result, inferred.found), stems, strict=True)
            written = [write_files(result, rows_of(result), stem) for result, stem in pairs]
        _say("\n".join(written))


def _inspect(arguments: argparse.Namespace) -> None:
    from bayes_irl.cli.survey import OPTIONS, describe_study, survey

    given = {key: value for key in OPTIONS if (value := getattr(arguments, key)) is not None}
    source, out = arguments.log, arguments.out
    if source.suffix.lower() == ".toml":
        if given or out:
            raise InputError(f"{source.name} says how to read its logs. Leave the options out.")
        _show(describe_study(source))
        return
    if out and os.path.lexists(out):
        raise InputError(f"{out} already exists. Delete it, or give --out another name.")
    findings, draft = survey(source, given, out.parent if out else Path())
    if out is None:
        _show(f"{findings}\n\nA study file to start from (--out saves it):\n\n{draft}", end="")
        return
    _show(findings)
    with replacing(out) as file:
        file.write_text(draft, encoding="utf-8")
    _say(f"Wrote {out}. Fill in the lines that start with #.")


def _study(arguments: argparse.Namespace) -> None:
    """Print each group's answer as it comes. The files of `--out` appear once all are done."""
    from bayes_irl.cli.study import read_inference_study, read_study
    from bayes_irl.results import exports

    read = read_study if arguments.job == "screen" else read_inference_study
    study, out = read(arguments.study, arguments.log), arguments.out
    for note in study.file.notes:
        _say(note)
    stems = exports.reserve(out, study.experts, arguments.stem) if out else {}
    printed = arguments.format == "table"
    show = _show if printed else lambda _: None
    rows, written = [], []
    with together():
        for number, (group, log) in enumerate(study.experts.items()):
            if number:
                show("")
            if group is not None:
                show(f"== {log.source} ==")
            _say(study.doing(group))
            result = study.answer(group, show)
            _warn(result.checks, printed)
            own = exports.rows_of(result, None if group is None else exports.group_name(group))
            rows += own
            if stems:
                written.append(exports.write_files(result, own, stems[group]))
    for message in written:
        _say(message)
    if not printed:
        _show((exports.as_csv if arguments.format == "csv" else exports.as_json)(rows), end="")


def _warn(checks: Any, printed: bool) -> None:
    """Name the failed checks, with their messages unless those have just been `printed`."""
    from bayes_irl._util.checks import failed_names, failures

    if names := failed_names(checks):
        _say(names)
    if not printed:
        for message in failures(checks)["message"].unique():
            _say(f"- {message}")


def _report(arguments: argparse.Namespace) -> None:
    result = birl.load(arguments.result)
    out = arguments.out or arguments.result.with_suffix(".html")
    if os.path.exists(out) and out.samefile(arguments.result):
        raise InputError(f"The report would replace {out}. Give --out another name.")
    result.report(out)
    _warn(result.checks, printed=False)
    _show(out)
