"""The `bayes-irl` command. Each command imports what it needs, so that `--help` is quick."""

import argparse
import io
import os
import sys
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import platformdirs

import bayes_irl as birl
from bayes_irl._util.errors import InputError
from bayes_irl._util.files import replacing, together

_OUT = "write {0}.nc, {0}.html (the report), {0}.csv and {0}.json into this folder"
_Answer = tuple[Any, list[dict[str, Any]], dict[str, Any]]  # the arguments of `write_files`


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status: 0 whatever the verdicts, or 2 for bad input."""
    arguments = _parser().parse_args(argv)
    _keep_compiled_programs()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        arguments.run(arguments)
    except InputError as error:
        _say(f"bayes-irl: {error}")
        return 2
    except MemoryError:
        _say("bayes-irl: The memory ran out. Use fewer rows, states, rewards or draws.")
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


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

    for name, run, purpose, stem in (
        ("screen", _screen, "give a verdict on each reward of a study file", "result"),
        ("infer", _infer, "find the parameters of a study file's reward, and what-if", "inference"),
    ):
        job = command(name, run, purpose)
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
    from bayes_irl.results.exports import estimate_rows, reserve, rows_of, write_files

    out = arguments.out
    stems = [reserve(out, [None], [], stem)[None] for stem in ("result", "inference") if out]
    _show(demo.STORY)
    _say("(The first run also compiles.)")
    log = demo.simulated_log()
    _show(f"\n{(screened := demo.screen_prices(log))}")
    _show(f"\n{(inferred := demo.infer_prices(log))}")
    if stems:
        found, what_if = inferred.found, inferred.what_if
        rows = estimate_rows(found.table, None, {what_if.change: what_if.table})
        with together():
            written = [
                write_files(screened.result, rows_of(screened.result), stems[0]),
                write_files(found, rows, stems[1], what_if=what_if),
            ]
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


def _screen(arguments: argparse.Namespace) -> None:
    from bayes_irl.cli.study import read_study
    from bayes_irl.results.exports import rows_of

    study = read_study(arguments.study, arguments.log)

    def answer(group: Hashable, name: str | None, show: Callable[[object], None]) -> _Answer:
        log = study.experts[group]
        _say(f"Screening {len(log):,} decisions of {log.source}.")
        show(result := study.screen(group))
        return result, rows_of(result, name), {}

    _each_group(arguments, study, "result", answer)


def _infer(arguments: argparse.Namespace) -> None:
    from bayes_irl.cli.study import read_inference_study
    from bayes_irl.results.exports import estimate_rows

    study = read_inference_study(arguments.study, arguments.log)

    def answer(group: Hashable, name: str | None, show: Callable[[object], None]) -> _Answer:
        expert = study.experts[group]
        logs = list(expert.values()) if isinstance(expert, dict) else [expert]
        whose = f"{len(logs):,} groups" if len(logs) > 1 else logs[0].source
        _say(f"Fitting the reward to {sum(map(len, logs)):,} decisions of {whose}.")
        show(found := study.infer(group))
        what_ifs = study.what_ifs(found)
        for what_if in what_ifs.values():
            show(f"\n{what_if}")
        tables = {change: what_if.table for change, what_if in what_ifs.items()}
        return found, estimate_rows(found.table, found.groups, tables, name), {"what_if": what_ifs}

    _each_group(arguments, study, "inference", answer)


def _each_group(
    arguments: argparse.Namespace, study: Any, stem: str, answer: Callable[..., _Answer]
) -> None:
    """Print each group's answer as it comes. The files of `--out` appear once all are done."""
    from bayes_irl.results.exports import as_csv, as_json, group_name, reserve, write_files

    for note in study.file.notes:
        _say(note)
    stems = reserve(arguments.out, study.experts, study.file.files, stem) if arguments.out else {}
    show = _show if arguments.format == "table" else lambda _: None
    rows, written = [], []
    with together():
        for number, (group, log) in enumerate(study.experts.items()):
            name = None if group is None else group_name(group)
            if name is not None:
                show("\n" * (number > 0) + f"== {log.source} ==")
            result, own, options = answer(group, name, show)
            if stems:
                written.append(write_files(result, own, stems[group], **options))
            rows += own
    for message in written:
        _say(message)
    if arguments.format != "table":
        _show((as_csv if arguments.format == "csv" else as_json)(rows), end="")


def _report(arguments: argparse.Namespace) -> None:
    result = birl.load(arguments.result)
    out = arguments.out or arguments.result.with_suffix(".html")
    if out.resolve() == arguments.result.resolve():
        raise InputError(f"The report would replace {out}. Give --out another name.")
    result.report(out)
    _show(out)
