"""Labels: their order, matching them across sources, and giving several logs the same ones."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.limits import check_limit, check_memory
from bayes_irl.data.log import (
    UNKNOWN,
    Log,
    concatenate,
    index_of,
    labels_of,
    with_actions,
    with_states,
)
from bayes_irl.data.numerals import as_number, composed, folded, snapped, twins


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's. A narrow float is as it prints: 0.1, not 0.10000000149."""
    if not isinstance(value, np.generic):
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):  # whose `item` may be an integer
        return pd.Index([value])[0]
    return float(str(value)) if isinstance(value, np.float32 | np.float16) else value.item()


def plain_labels(values: Iterable[Any]) -> list[Any]:
    """Values as they are compared with labels: 0.1 + 0.2 is 0.3."""
    labels = list(map(plain, values))
    floats = iter(snapped(np.array([v for v in labels if type(v) is float])).tolist())
    return [next(floats) if type(label) is float else label for label in labels]


def label_index(values: Iterable[Any], name: object) -> pd.Index:
    """Labels for one column. Whole numbers become integers."""
    values = plain_labels(values)
    if all(type(v) is int or (type(v) is float and v.is_integer()) for v in values):
        return pd.Index([int(value) for value in values], name=name)
    beyond_floats = any(type(v) is int and abs(v) > 2**53 for v in values)
    return pd.Index(values, object if beyond_floats else None, name=name, tupleize_cols=False)


def sort_labels(values: pd.Index) -> tuple[Int[np.ndarray, " value"], pd.Index]:
    """Each value's position among the distinct values, and those, sorted. Numbers come first."""
    labels = values.unique()
    try:
        labels = labels.sort_values()
    except TypeError:
        keys = [(0, v, "") if isinstance(v, Real) else (1, 0, str(v)) for v in labels]
        labels = labels[sorted(range(len(keys)), key=keys.__getitem__)]
    return labels.get_indexer(values), labels


def levels(labels: pd.Index) -> list[pd.Index]:
    """The labels' columns."""
    return [labels.get_level_values(i) for i in range(labels.nlevels)]


def _joined(columns: Sequence[pd.Index]) -> pd.Index:
    return columns[0] if len(columns) == 1 else pd.MultiIndex.from_arrays(columns)


def declared_labels(values: Any, names: Sequence[str], argument: str) -> pd.Index:
    """The labels that a user listed, in that order."""
    by_column = isinstance(values, Mapping) and any(name in values for name in names)
    if by_column or isinstance(values, str | set | frozenset) or not np.iterable(values):
        raise InputError(
            f"{argument}= must list the labels in order, like range(90) or ['a', 'b']."
        )
    if isinstance(values, Sized):
        size = check_limit(len(values), "states", f"{argument}=")
        check_memory(200.0 * size, f"{argument}=, with {size:,} labels,", "Declare fewer.")
    if isinstance(values, pd.DataFrame):
        chosen = values[list(names)] if set(names) <= set(values) else values
        values = chosen.set_index(list(chosen)).index
    rows = [tuple(v) if isinstance(v, list | np.ndarray) and np.iterable(v) else v for v in values]
    if len(names) == 1:
        rows = [(row,) for row in rows]
    if not rows or any(not isinstance(row, tuple) or len(row) != len(names) for row in rows):
        raise InputError(f"{argument}= must list labels, each with a value for {', '.join(names)}.")
    check_plain((value for row in rows for value in row), argument)
    columns = [label_index([row[i] for row in rows], name) for i, name in enumerate(names)]
    if any(column.hasnans for column in columns):
        raise InputError(f"{argument}= lists a missing value. Remove it.")
    labels = _joined(columns)
    if labels.has_duplicates:
        twice = labels[labels.duplicated()].tolist()[0]
        raise InputError(f"{argument}= lists {twice!r} twice. Remove one.")
    return labels


def check_plain(values: Iterable[Any], argument: str) -> None:
    """Refuse what no cell of a table could equal."""
    for value in values:
        if isinstance(value, tuple | frozenset):
            check_plain(value, argument)
        elif not (pd.api.types.is_scalar(value) or isinstance(value, Enum)):
            raise InputError(f"{argument}= holds {value!r}. List plain numbers or texts.")


def _respelt(column: pd.Index, target: pd.Index) -> pd.Index:
    """`column`, with 7 written "7", or "7" written 7, wherever `target` has it that way."""
    if column.dtype.kind in "iuf" and target.dtype.kind in "iuf":
        return column
    known = target.unique().tolist()
    spelling = {_meaning(label): label for label in known} | {label: label for label in known}
    values = [spelling.get(v, spelling.get(_meaning(v), v)) for v in column.tolist()]
    return label_index(values, column.name)


def _meaning(label: object) -> object:
    return as_number(composed(label)) if isinstance(label, str) else label


def positions(labels: pd.Index, target: pd.Index) -> Int[np.ndarray, " label"]:
    """Where each label is in `target`, or `UNKNOWN`. A number matches the text that spells it."""
    columns = [_respelt(*pair) for pair in zip(levels(labels), levels(target), strict=True)]
    place = {label: i for i, label in enumerate(target.tolist())}
    return np.array([place.get(label, UNKNOWN) for label in _joined(columns).tolist()], int)


def spelt_as(labels: pd.Index, declared: pd.Index) -> pd.Index:
    """Labels such as KEEP as keep, where that is the only declared label so like them."""
    columns = []
    for column, target in zip(levels(labels), levels(declared), strict=True):
        known = [label for label in target.unique() if isinstance(label, str)]
        uses = Counter(map(folded, known))
        spelling = {folded(label): label for label in known if uses[folded(label)] == 1}
        values = [spelling.get(folded(v), v) if isinstance(v, str) else v for v in column.tolist()]
        columns.append(label_index(values, column.name))
    return _joined(columns)


def widened(labels: pd.Index, more: pd.Index) -> pd.Index:
    """The sorted union, spelt as in `labels`."""
    return _sorted_rows([
        label_index([*own.tolist(), *_respelt(other, own).tolist()], own.name)
        for own, other in zip(levels(labels), levels(more), strict=True)
    ])  # fmt: skip


def _sorted_rows(columns: Sequence[pd.Index]) -> pd.Index:
    ranks = np.column_stack([sort_labels(column)[0] for column in columns])
    _, first = np.unique(ranks, axis=0, return_index=True)
    return _joined([column[first] for column in columns])


def unite(*logs: Log) -> tuple[Log, ...]:
    """The logs, recoded to common labels under the first log's column names.

    A declared order wins; otherwise the labels are the sorted union. A log that needs no change
    is returned as it is.
    """
    if all(log.states is logs[0].states and log.actions is logs[0].actions for log in logs):
        return logs
    states, state_maps = _common(logs, "states")
    actions, action_maps = _common(logs, "actions")
    declared = {
        flag: any(getattr(log, flag) for log in logs)
        for flag in ("declared_states", "declared_actions")
    }
    united = []
    for log, state, action in zip(logs, state_maps, action_maps, strict=True):
        changes: dict[str, Any] = {k: v for k, v in declared.items() if getattr(log, k) != v}
        if not _same(log.states, states):
            log = with_states(log, states, state)
        if not _same(log.actions, actions):
            log = with_actions(log, actions, action)
        united.append(replace(log, **changes) if changes else log)
    return tuple(united)


def join(logs: Mapping[Hashable, Log]) -> tuple[Log, Int[np.ndarray, " episode"]]:
    """One log of several groups' episodes, and the position of each episode's group in `logs`.

    The episodes keep their labels if no two share one. Otherwise each becomes "group: label".
    """
    parts = unite(*logs.values())
    weighted = {log.weight is not None: log.source for log in parts}
    if len(weighted) > 1:
        raise InputError(
            f"{weighted[True]} has weights, and {weighted[False]} has none. Give weight= for all "
            "the logs or for none."
        )
    own = [(key, label) for key, log in logs.items() for label in labels_of(log.episodes)]
    labels, names = [label for _, label in own], parts[0].episodes.names
    if len(set(labels)) < len(labels) or any(log.episodes.names != names for log in parts):
        labels, names = [f"{key}: {label}" for key, label in own], ["episode"]
    more = f" and {len(parts) - 1:,} more" if len(parts) > 1 else ""
    joined = replace(
        concatenate(*parts),
        episodes=index_of(labels, names),
        source=parts[0].source + more,
        notes=tuple(dict.fromkeys(note for log in parts for note in log.notes)),
    )
    return joined, np.repeat(np.arange(len(parts)), [len(log.episodes) for log in parts])


def _same(first: pd.Index, second: pd.Index) -> bool:
    return first.names == second.names and first.tolist() == second.tolist()


def _common(logs: Sequence[Log], kind: str) -> tuple[pd.Index, list[np.ndarray]]:
    """The common `kind` (states or actions), and where each log's own labels are in them."""
    own = [_like_first(log, logs[0], kind) for log in logs]
    fixed = [i for i, log in enumerate(logs) if getattr(log, f"declared_{kind}")]
    common = own[fixed[0]] if fixed else _union(own, logs, kind)
    maps = [positions(labels, common) for labels in own]
    for log, labels, found in zip(logs, own, maps, strict=True):
        if (found == UNKNOWN).any():
            label = labels[found == UNKNOWN].tolist()[0]
            raise InputError(
                f"{log.source} has {label!r} among its {kind}, and the {kind} declared for "
                f"{logs[fixed[0]].source} do not. {suggest(label, common.tolist())} "
                f"Or add it to {kind}=."
            )
    return common, maps


def _like_first(log: Log, first: Log, kind: str) -> pd.Index:
    labels, names = getattr(log, kind), list(getattr(first, kind).names)
    if labels.nlevels != len(names):
        raise InputError(
            f"The {kind} of {first.source} have the columns {names}, and those of {log.source} "
            f"have {list(labels.names)}. Read both logs with as many columns."
        )
    if len(names) > 1 and set(labels.names) == set(names):
        return labels.reorder_levels(names)
    return labels.set_names(names)


def _union(own: Sequence[pd.Index], logs: Sequence[Log], kind: str) -> pd.Index:
    if all(_same(labels, own[0]) for labels in own):
        return own[0]
    by_column = list(zip(*map(levels, own), strict=True))
    for parts in by_column:
        sources = {x: log.source for log, part in zip(logs, parts, strict=True) for x in part}
        pair = twins(sources)
        if pair and not any(pair[0] in part and pair[1] in part for part in parts):
            raise InputError(
                f"{sources[pair[0]]} has {pair[0]!r} among its {kind}, and {sources[pair[1]]} has "
                f"{pair[1]!r}. Read both logs with {kind}=, listing one of the two or both."
            )
    return _sorted_rows([_one_kind(parts, logs, kind) for parts in by_column])


def _one_kind(parts: Sequence[pd.Index], logs: Sequence[Log], kind: str) -> pd.Index:
    """One column's values from all logs, end to end, as all numbers or all text if they differ."""
    name, values = parts[0].name, [value for part in parts for value in part.tolist()]
    numeric = [part.dtype.kind in "iufb" for part in parts]
    text = [part.inferred_type == "string" for part in parts]
    if not (any(numeric) and any(text)):
        return label_index(values, name)
    words = {value for value in values if isinstance(value, str)}
    spelt = {as_number(word): word for word in sorted(words)}
    if len(spelt) == len(words) and not any(isinstance(key, str) for key in spelt):
        return label_index(map(as_number, values), name)
    if len(spelt) == len(words) and any(v in spelt for v in values if not isinstance(v, str)):
        return label_index(
            [v if isinstance(v, str) else spelt.get(v, str(v)) for v in values], name
        )
    a, b = numeric.index(True), text.index(True)
    raise InputError(
        f"The {kind} of {logs[a].source} are numbers, like {parts[a].tolist()[0]!r}, and those of "
        f"{logs[b].source} are text, like {parts[b][0]!r}. Use the same labels in both logs, or "
        f"declare them all with {kind}=."
    )
