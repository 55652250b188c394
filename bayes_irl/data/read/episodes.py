"""Rows into episodes: their order, their gaps, and which row leads to which."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data import numerals
from bayes_irl.data.labels import declared_labels, positions, widened
from bayes_irl.data.log import UNKNOWN, Log, continues, last_rows, row_name, taken, with_states
from bayes_irl.data.read.cells import Table, heading_key, holds_numbers
from bayes_irl.data.read.clock import Clock, read_clock, stages, step_size
from bayes_irl.data.read.columns import Coded, number_column

_ROWS_QUESTIONED = 50_000  # of a column of text
_FALLS_BY_CHANCE = 8


class Order(NamedTuple):
    """The kept rows of a table, by group, episode and step.

    `tick` rises by one from a row to the next decision of its episode, and by more across a gap.
    Where the episodes share an origin, it is the stage. `last` marks an episode's last row in the
    whole table, which a filter may have dropped.
    """

    position: Int[np.ndarray, " row"]
    tick: Int[np.ndarray, " row"]
    last: Bool[np.ndarray, " row"]
    notes: tuple[str, ...]


class CodedRows(NamedTuple):
    """Coded rows in order. `next_state` is None when a row leads to the next one.

    `carried` holds the fields of a `Log` that go into it as they are.
    """

    episode: Coded
    state: Coded
    action: Coded
    next_state: Int[np.ndarray, " row"] | None
    ends: Bool[np.ndarray, " row"]
    tick: Int[np.ndarray, " row"]
    row: Int[np.ndarray, " row"]
    file: pd.Categorical | None
    cluster: Coded | None
    carried: dict[str, Any]

    def part(self, span: slice) -> "CodedRows":
        return CodedRows._make(
            field.take(span) if isinstance(field, Coded) else taken(field, span) for field in self
        )


def follows(episode: np.ndarray, tick: np.ndarray) -> Bool[np.ndarray, " row"]:
    """Whether the next row is the same episode's next step."""
    return continues(episode) & np.append(np.diff(tick) == 1, False)


def next_states(episode: np.ndarray, tick: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The next row's state, or `UNKNOWN` at a gap or at the episode's end."""
    return np.where(follows(episode, tick), np.roll(state, -1), UNKNOWN)


def order_rows(
    table: Table, episode: Coded, group: Int[np.ndarray, " row"], clock: Clock | None
) -> Order:
    """Sort the rows whose `group` is known. The others were filtered out, and leave gaps."""
    kept, codes = group != UNKNOWN, episode.codes
    key = np.where(kept, group * len(episode.labels) + codes, UNKNOWN)
    wanted = np.zeros(len(episode.labels) + 1, bool)
    wanted[codes[kept]] = True
    time = np.arange(len(table)) if clock is None else clock.time
    at = _sorted(
        np.flatnonzero(wanted[codes] & (True if clock is None else clock.known)), codes, time
    )
    same, notes = continues(codes[at]), list[str]()

    # An episode's label may be used again in another group, or by rows that were filtered out.
    if clock is None:
        reused = not _interleaved(key[kept])
        tick = np.arange(len(at))
        if not reused:
            notes.append(
                "The episodes' rows are interleaved, and were taken in the order given. If "
                "different episodes share a label, name more columns in episode=."
            )
    else:
        reused = bool((same & continues(time[at])).any())
        if reused:
            at = _sorted(np.flatnonzero(kept), key, time)
            same = continues(key[at])
            if (twice := same & continues(time[at])).any():
                _refuse_repeats(table, episode, at[_pair(twice)])
        intervals = np.diff(time[at])[same[:-1]]
        size = step_size(intervals, clock)
        tick = np.zeros(len(at), np.int64)
        tick[1:][same[:-1]] = 1 if size is None else np.rint(intervals / size)
        tick = np.cumsum(tick)
        if clock.origin is not None:
            tick[kept[at]] = stages(table, clock, at[kept[at]], size)
        if size is None:
            notes.append("The step column is unevenly spaced, so it gives the order and no gaps.")
        elif clock.counts and size != 1:
            notes.append(f"The step column rises by {size}, which was taken as one step.")

    chosen = np.flatnonzero(kept[at])
    chosen = chosen[np.argsort(group[at[chosen]], kind="stable")]
    at, last = at[chosen], ~same[chosen]
    if reused:
        runs_on = continues(codes) & np.append(np.diff(time) > 0, False) & ~continues(key)
        last = ~continues(key[at]) & ~runs_on[at]
    return Order(at, tick[chosen], last, tuple(notes))


def question_order(table: Table, names: Sequence[str], episode: Coded, order: Order) -> None:
    """With no `step`, refuse rows that go back in time by one of these columns.

    A column named step may never fall. Any other might be a duration, so it must fall throughout,
    or else fall often and hold dates or consecutive numbers. One that rises throughout settles it.
    """
    doubts = []
    for name in names:
        numeric = holds_numbers(table.frame[name])
        at = order.position if numeric else order.position[:_ROWS_QUESTIONED]
        try:
            rows = replace(table, frame=table.frame[[name]]).take(at)
            time = number_column(rows, name) if numeric else _times_or_nan(rows, name)
        except InputError:
            continue
        inner = (continues(episode.codes[at]) & ~order.last[: len(at)])[:-1]
        rise = np.where(inner, np.diff(time), np.nan)
        falls, rises = np.sum(rise < 0), np.sum(rise > 0)
        is_step = heading_key(name) in ("step", "timestep", "time_step")
        if falls and is_step:
            doubts = [(name, at[_pair(rise < 0)])]
            break
        if rises and rises == inner.sum():
            return
        if falls and 4 * falls >= falls + rises:
            gaps = np.diff(time[np.lexsort((time, episode.codes[at]))])
            gaps = gaps[np.diff(np.sort(episode.codes[at])) == 0]
            counts = gaps.all() and 2 * np.sum(gaps == 1) > len(gaps)
            dated = not numeric and numerals.are_times(rows.frame[name].iloc[:50].tolist())
            if counts or dated or (not rises and falls >= _FALLS_BY_CHANCE):
                doubts.append((name, at[_pair(rise < 0)]))
    if doubts:
        name, (before, after) = doubts[0]
        raise table.error(
            after,
            f"{name} is earlier here than in {table.row_name(before)}, of the same episode. If it "
            f'orders the rows, give step="{name}"; if they are in order as they stand, step=[].',
        )


def _times_or_nan(table: Table, name: str) -> Float[np.ndarray, " row"]:
    clock = read_clock(table, name)
    return np.where(clock.known, clock.time, np.nan)


def _sorted(at: np.ndarray, key: np.ndarray, time: np.ndarray) -> np.ndarray:
    at = at[np.argsort(key[at], kind="stable")]
    if ((np.diff(time[at]) < 0) & (np.diff(key[at]) == 0)).any():
        at = at[np.lexsort((time[at], key[at]))]
    return at


def _interleaved(key: np.ndarray) -> bool:
    runs = key[~continues(key)]
    return not pd.Index(runs).is_unique


def _refuse_repeats(table: Table, episode: Coded, pair: Int[np.ndarray, "2"]) -> NoReturn:
    label = episode.labels[episode.codes[pair]].tolist()[0]
    raise table.error(
        pair[1],
        f"this step appears twice in episode {label!r}, here and in "
        f"{table.row_name(pair[0])}. Drop one row, or name more columns in episode="
        + ("." if table.file is None else ', such as "file", which is the name of the file.'),
    )


def _pair(flags: Bool[np.ndarray, " row"]) -> Int[np.ndarray, "2"]:
    """The first flagged position and the one after it."""
    return np.argmax(flags) + np.arange(2)


def link(rows: CodedRows, source: str, *, shared_origin: bool) -> Log:
    """The decisions among some rows, each with its outcome."""
    episode, state, action = rows.episode.codes, rows.state.codes, rows.action.codes
    decides, onward = (state >= 0) & (action >= 0), follows(episode, rows.tick)
    after = next_states(episode, rows.tick, state)
    # An ending flagged on the final observation belongs to the decision that led there.
    ends = rows.ends | (onward & np.roll(rows.ends & (action < 0), -1))
    notes = _notes(rows, decides, onward, after)
    following = (after if rows.next_state is None else rows.next_state)[decides]
    del after
    opens = np.diff(episode[decides], prepend=-1) != 0
    first, numbered, tick = np.flatnonzero(opens), np.cumsum(opens) - 1, rows.tick[decides]
    if not shared_origin:
        tick -= tick[first][numbered]
    carried = taken(rows.carried, np.flatnonzero(decides))
    for column in carried["binned"].values():
        column.next_value[following == UNKNOWN] = np.nan
    return Log(
        states=rows.state.labels,
        actions=rows.action.labels,
        episodes=rows.episode.labels[episode[decides][first]],
        episode=numbered,
        stage=tick,
        state=state[decides],
        action=action[decides],
        next_state=following,
        terminated=ends[decides],
        row=rows.row[decides],
        source=source,
        clusters=_clusters(rows, decides, first, source),
        file=taken(rows.file, decides),
        notes=notes,
        **carried,
    )


def _clusters(
    rows: CodedRows, decides: np.ndarray, first: np.ndarray, source: str
) -> pd.Index | None:
    """The label of each episode's cluster."""
    if rows.cluster is None:
        return None
    codes, labels = rows.cluster.codes[decides], rows.cluster.labels
    if (changes := continues(rows.episode.codes[decides]) & ~continues(codes)).any():
        pair = _pair(changes)
        before, after = labels[codes[pair]].tolist()
        raise InputError(
            f"{source}, {row_name(rows.row, rows.file, np.flatnonzero(decides)[pair[1]])}: "
            f"the cluster changes from {before!r} to "
            f"{after!r} within an episode. Add {', '.join(map(str, labels.names))} to episode=."
        )
    return labels[codes[first]]


def _notes(
    rows: CodedRows, decides: np.ndarray, onward: np.ndarray, after: np.ndarray
) -> tuple[str, ...]:
    inner = continues(rows.episode.codes)
    final = ~inner & (rows.action.codes < 0) & ((rows.state.codes >= 0) | rows.ends)
    own = rows.next_state is not None
    findings = {
        "Rows with a missing state or action give no decision": ~decides & ~final,
        "Rows are followed by a gap in their episode"
        + ("" if own else ", so they give no transition"): inner & ~onward & decides,
    }
    if rows.next_state is not None:
        differs = decides & (after >= 0) & (rows.next_state >= 0) & (after != rows.next_state)
        findings["The next state is not the state of the next row; the former was used"] = differs
        blank = decides & inner & (rows.next_state < 0)
        findings["Rows with a missing next state give no transition"] = blank
    return tuple(note for text, hit in findings.items() for note in counted(text, rows, hit))


def counted(text: str, rows: CodedRows | Log, marked: Bool[np.ndarray, " row"]) -> tuple[str, ...]:
    """A note about the marked rows, or nothing if there are none."""
    at = np.flatnonzero(marked)
    if not len(at):
        return ()
    more = f" and {len(at) - 1:,} more" if len(at) > 1 else ""
    return (f"{text} ({row_name(rows.row, rows.file, at[rows.row[at].argmin()])}{more}).",)


def declare_endings(log: Log, endings: Any) -> Log:
    """The log with these states as endings. An episode that stops on arriving in one has ended."""
    if not len(endings):
        return log
    labels = declared_labels(endings, log.states.names, "endings")
    new = labels[positions(labels, log.states) == UNKNOWN].tolist()
    if new and log.declared_states:
        raise InputError(
            f"endings= lists {new[0]!r}, which is not among the declared states. "
            f"{suggest(new[0], log.states.tolist())} Or add it to states=."
        )
    notes: tuple[str, ...] = ()
    if new:
        states = widened(log.states, labels)
        log = with_states(log, states, positions(log.states, states))
        notes = (f"The log never shows the ending {', '.join(map(repr, new[:5]))}.",)
    at, last = np.unique(positions(labels, log.states)), last_rows(log)
    arrives = np.zeros(len(log), bool)
    arrives[last] = np.isin(log.next_state[last], np.setdiff1d(at, log.state))
    notes += counted(
        "Episodes that stop in a declared ending count as ended", log, arrives & ~log.terminated
    )
    notes += counted(
        "Decisions are made in a declared ending, so the process may also go on there",
        log,
        np.isin(log.state, at),
    )
    return replace(log, endings=at, terminated=log.terminated | arrives, notes=log.notes + notes)
