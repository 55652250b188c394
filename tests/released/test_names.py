"""Every released name, argument and flag still works.

`python tests/released/test_names.py` adds what is offered now to names.json, at a release.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
from pathlib import Path
from unittest import mock

import pytest
import small

import bayes_irl as birl
from bayes_irl.cli import main

SNAPSHOT = Path(__file__).with_name("names.json")
RELEASED = json.loads(SNAPSHOT.read_text())


def arguments(function):
    """Each argument as "name kind default"."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        f"{p.name} {p.kind.name} {'required' if p.default is p.empty else repr(p.default)}"
        for p in found
        if not p.name.startswith("_")
    ]


def offered(name, thing):
    if inspect.ismodule(thing):
        for part in thing.__all__:
            yield from offered(f"{name}.{part}", getattr(thing, part))
        return
    yield name, arguments(thing) if callable(thing) else []
    if inspect.isclass(thing) and not issubclass(thing, Exception):
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        for part in {*dir(thing), *(field.name for field in fields)} - set(dir(tuple)):
            if not part.startswith("_"):
                member = getattr(thing, part, None)
                yield f"{name}.{part}", arguments(member) if inspect.isroutine(member) else []


def returned():
    """Objects that users are handed, and whose classes they never name."""
    result, posterior = small.screened(), birl.fit(small.simulated(), draws=4)
    advice = result.more_episodes(epsilon=1e9)
    things = [posterior, result.explain("a"), result.settings, advice]
    for name, thing in zip(("fit", "explain", "settings", "advice"), things, strict=True):
        members = dict(offered(f"({name})", type(thing)))
        undocumented = {
            f"({name})",
            "(settings).tail",
            "(settings).to_dict",
            "(settings).from_dict",
        }
        yield from ((key, value) for key, value in members.items() if key not in undocumented)
    for name, labels in (("table", result.table), ("checks", result.checks), ("pac", result.pac)):
        yield from ((f"({name})[{key}]", []) for key in labels.keys())  # noqa: SIM118


def flags():
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = LookupError
        with pytest.raises(LookupError):
            main([])
    top = parse.call_args.args[0]
    for command, parser in {"": top, **top._subparsers._group_actions[0].choices}.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                yield f"bayes-irl {command} {flag}", [f"nargs {action.nargs}"]


def current():
    return dict([*offered("birl", birl), *returned(), *flags()])


def breaks(old, new):
    """Whether some call that suited the old arguments would fail, or mean something else."""

    def positional(listed):
        return [argument for argument in listed if " POSITIONAL" in argument]

    # A call that had to give an argument does not mind that it has a default now.
    required = (" ".join([*argument.split()[:2], "required"]) for argument in new)
    new = [was if was in old else now for was, now in zip(required, new, strict=True)]
    needed = [
        argument for argument in new if argument.endswith(" required") and "VAR_" not in argument
    ]
    moved = positional(new)[: len(positional(old))] != positional(old)
    return moved or not set(needed) <= set(old) <= set(new)


def test_released_names_keep_their_arguments():
    now = current()
    assert [name for name in RELEASED if name not in now or breaks(RELEASED[name], now[name])] == []


@pytest.mark.parametrize("module", ["caty", "envs", "exploration", "transfer"])
def test_released_modules_can_be_imported_by_path(module):
    assert importlib.import_module(f"bayes_irl.{module}") is getattr(birl, module)


def test_a_changed_signature_is_noticed():
    old = arguments(lambda a, b=1, *, c=2: None)
    assert not breaks(old, arguments(lambda a, b=1, e=0, *, d=3, c=2: None))
    assert not breaks(old, arguments(lambda a=0, b=1, *, c=2: None))
    for changed in (
        lambda a, b=2, *, c=2: None,
        lambda a, e=0, b=1, *, c=2: None,
        lambda a, b=1: None,
        lambda a, b=1, *, c=2, d: None,
    ):
        assert breaks(old, arguments(changed))


if __name__ == "__main__":
    lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in sorted((RELEASED | current()).items()))
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
