"""Verdicts and estimates for spreadsheets and programs, and the files that `--out` writes."""

import csv
import io
import json
import math
import re
import tempfile
from collections.abc import Collection, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bayes_irl._util.errors import InputError
from bayes_irl._util.files import replacing, together
from bayes_irl.results.result import Result

Row = dict[str, Any]
_SUFFIXES = (".nc", ".csv", ".json", ".html")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_LONGEST_NAME = 40  # characters, of up to four bytes each


def rows_of(result: Result, group: str | None = None) -> list[Row]:
    lead = {} if group is None else {"group": group}
    named = zip(result.table.index, result.table.to_dict("records"), strict=True)
    return [lead | {"reward": str(name)} | row for name, row in named]


def estimate_rows(
    table: pd.DataFrame,
    groups: pd.DataFrame | None,
    what_ifs: Mapping[str, pd.DataFrame],
    group: str | None = None,
) -> list[Row]:
    """A row for each parameter, each group's parameter, and each side of each outcome."""
    rows = [{"quantity": name} | row for name, row in table.to_dict("index").items()]
    for (own, name), row in ({} if groups is None else groups.to_dict("index")).items():
        rows.append({"group": group_name(own), "quantity": name} | row)
    for change, outcomes in what_ifs.items():
        rows += [
            {"what_if": change, "quantity": f"{name} {side}", "median": row[side]}
            | {"lower": row[f"{side}_lower"], "upper": row[f"{side}_upper"], "note": row["note"]}
            for name, row in outcomes.to_dict("index").items()
            for side in ("before", "after", "change")
        ]
    rows = rows if group is None else [row | {"group": group} for row in rows]
    lead = [key for key in ("group", "what_if") if any(key in row for row in rows)]
    return [
        {key: None if pd.isna(row.get(key)) else row[key] for key in (*lead, "quantity", *table)}
        for row in rows
    ]


def group_name(group: Hashable) -> str:
    return ", ".join(map(str, group)) if isinstance(group, tuple) else str(group)


def as_csv(rows: list[Row]) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(rows[0])
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(cell, row.values()) for row in rows)
    return text.getvalue()


def as_json(rows: list[Row]) -> str:
    """JSON has no infinity, and a null bound would compare as 0, so it is the text "Infinity"."""

    def cell(value: Any) -> Any:
        endless = isinstance(value, float) and not math.isfinite(value)
        return json.dumps(value) if endless else value

    strict = [{name: cell(value) for name, value in row.items()} for row in rows]
    return json.dumps(strict, indent=2, allow_nan=False) + "\n"


def reserve(
    folder: Path, groups: Iterable[Hashable], keep: Collection[Path], stem: str = "result"
) -> dict[Hashable, Path]:
    """Each group's path, less the suffix. This fails before any work if it cannot be written.

    Names differ even where case does not count, and no file would replace one of `keep`.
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
    inputs = {path.resolve() for path in keep}
    for path in (own.with_suffix(suffix) for own in stems.values() for suffix in _SUFFIXES):
        if path.resolve() in inputs:
            raise InputError(f"--out would replace {path}, which is an input. Use another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"{folder} cannot be used as a folder: {error.strerror}. Give --out another."
        ) from error
    return stems


def write_files(result: Any, rows: list[Row], stem: Path, **options: Any) -> str:
    """Write the result, its table and its report, all or none, and say what was written.

    `options` go to the result's `save` and `report`.
    """
    with together():
        result.save(stem.with_suffix(".nc"), **options)
        for suffix, text in ((".csv", as_csv(rows)), (".json", as_json(rows))):
            with replacing(stem.with_suffix(suffix)) as draft:
                # Excel needs the byte-order mark to read accents, and some programs trip on it.
                draft.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))
        result.report(stem.with_suffix(".html"), **options)
    return f"Wrote {stem}.html, .nc, .csv and .json."
