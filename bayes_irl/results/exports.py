"""Verdicts and estimates for spreadsheets and programs, and the files that `--out` writes."""

import csv
import io
import json
import math
import re
import tempfile
from collections.abc import Hashable, Iterable
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_irl._util.checks import failures
from bayes_irl._util.errors import InputError
from bayes_irl._util.files import FileKind, refuse_other_kinds, replacing, together
from bayes_irl.results.estimation import by_side, further_tables
from bayes_irl.results.rendering import REPORT
from bayes_irl.results.result import Result
from bayes_irl.results.store import SAVED

Row = dict[str, Any]
_KINDS = {
    ".nc": SAVED,
    ".csv": FileKind("a table of results", rb"[^\n]*(reward|quantity),[^\n]*lower,upper,"),
    ".json": FileKind("a table of results", rb'\[\s+\{.*"lower": [^\n]*\s+"upper": '),
    ".html": REPORT,
}
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_LONGEST_NAME = 40  # characters, of up to four bytes each
_FIGURES = ("quantity", "median", "lower", "upper", "mle", "se", "note")


def rows_of(result: Any, group: str | None = None) -> list[Row]:
    """The table of a `Result`, or all the estimates and what-ifs of an `Inference`."""
    lead = {} if group is None else {"group": group}
    if isinstance(result, Result):
        named = zip(result.table.index, result.table.to_dict("records"), strict=True)
        return [lead | {"reward": str(name)} | row for name, row in named]
    rows = _estimate_rows(result.table, "{}")
    for table in further_tables(result):
        rows += _estimate_rows(table.frame, table.quantity)
    for name, what_if in result.what_ifs.items():
        sides = by_side(what_if)
        order = sorted(
            range(sides.index.nlevels - 1), key=lambda at: sides.index.names[at] == "outcome"
        )
        own = _estimate_rows(sides.reorder_levels([*order, -1]), "{} {}")
        rows += [{"what_if": name} | row for row in own]
    failed = failures(result.checks)["message"].tolist()
    for row in rows:
        note = row.get("note") or ""
        row["note"] = " ".join([*(text for text in failed if text not in note), note]).strip()
    return [lead | row for row in rows]


def _estimate_rows(frame: pd.DataFrame, quantity: str) -> list[Row]:
    """The index's last levels fill in `quantity`, and each level before them is a column."""
    lead = frame.index.nlevels - quantity.count("{}")
    columns = [f"by {name}" if name in _FIGURES else name for name in frame.index.names[:lead]]
    labels = frame.index.tolist() if frame.index.nlevels > 1 else zip(frame.index.tolist())
    return [
        {column: _label(column, label) for column, label in zip(columns, own, strict=False)}
        | {"quantity": quantity.format(*own[lead:])}
        | {name: None if pd.isna(value) else value for name, value in row.items()}
        for own, row in zip(labels, frame.to_dict("records"), strict=True)
    ]


def _label(column: str, label: Any) -> Any:
    """Groups are named by text, as in the files' names. A sweep's values stay numbers."""
    return label if isinstance(label, int | float) and column != "group" else group_name(label)


def _aligned(rows: list[Row]) -> list[Row]:
    """The rows with the same keys: first those that say which row it is, and the note last."""
    keys = dict.fromkeys(key for row in rows for key in row)
    leads = dict.fromkeys(key for row in rows for key in takewhile(_is_lead, row))
    order = sorted(leads | keys, key=lambda key: (key != "group", key == "note"))
    return [{key: row.get(key) for key in order} for row in rows]


def _is_lead(key: str) -> bool:
    return key not in ("reward", "quantity")


def group_name(group: Hashable) -> str:
    return ", ".join(map(str, group)) if isinstance(group, tuple) else str(group)


def as_csv(rows: list[Row]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    rows, text = _aligned(rows), io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(map(cell, rows[0]))
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(cell, row.values()) for row in rows)
    return text.getvalue()


def as_json(rows: list[Row]) -> str:
    """JSON has no infinity, and a null bound would compare as 0, so it is the text "Infinity"."""

    def cell(value: Any) -> Any:
        endless = isinstance(value, float) and not math.isfinite(value)
        return json.dumps(value) if endless else value

    strict = [{name: cell(value) for name, value in row.items()} for row in _aligned(rows)]
    return json.dumps(strict, indent=2, allow_nan=False) + "\n"


def reserve(folder: Path, groups: Iterable[Hashable], stem: str = "result") -> dict[Hashable, Path]:
    """Each group's path, less the suffix. This fails before any work if it cannot be written.

    Names differ even where case does not count, and only earlier results are replaced.
    """
    stems: dict[Hashable, Path] = {}
    taken = set()
    for group in groups:
        words = [] if group is None else re.findall(r"-?\w+", str(group))
        base = name = stem + ("_" + "_".join(words))[:_LONGEST_NAME].rstrip("_")
        number = 1
        while name.casefold() in taken:
            number += 1
            name = f"{base}_{number}"
        taken.add(name.casefold())
        stems[group] = folder / name
    for own in stems.values():
        for suffix, kind in _KINDS.items():
            refuse_other_kinds(own.with_suffix(suffix), kind)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{folder} cannot be used as a folder: {error.strerror}. Give --out another."
        ) from error
    return stems


def write_files(result: Any, rows: list[Row], stem: Path) -> str:
    """Write the result, its table and its report, all or none, and say what was written."""
    with together():
        result.save(stem.with_suffix(".nc"))
        for suffix, text in ((".csv", as_csv(rows)), (".json", as_json(rows))):
            with replacing(stem.with_suffix(suffix)) as draft:
                # Excel needs the byte-order mark to read accents, and some programs trip on it.
                draft.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))
        result.report(stem.with_suffix(".html"))
    wrote = f"Wrote {stem}.html, .nc, .csv and .json."
    if isinstance(result, Result):
        return wrote
    return f"{wrote} The .nc file holds the logs' decisions: share the others if those are private."
