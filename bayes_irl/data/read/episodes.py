"""Rows into episodes: their order, their gaps, and which row leads to which."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_irl._util.errors import InputError
from bayes_irl.data.frames import Table, row_name
from bayes_irl.data.log import UNKNOWN, Log, taken
from bayes_irl.data.read.columns import Coded
from bayes_irl.data.read.steps import Clock, stages, step_size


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


def continues(key: np.ndarray) -> Bool[np.ndarray, " row"]:
    """Whether the next row has the same key."""
    return np.append(key[1:] == key[:-1], False)


def follows(episode: np.ndarray, tick: np.ndarray) -> Bool[np.ndarray, " row"]:
    """Whether the next row is the same episode's next step."""
    return continues(episode) & np.append(np.diff(tick) == 1, False)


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
            _refuse_repeats(table, episode, at[_pair(same & continues(time[at]))])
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


def _sorted(at: np.ndarray, key: np.ndarray, time: np.ndarray) -> np.ndarray:
    at = at[np.argsort(key[at], kind="stable")]
    if ((np.diff(time[at]) < 0) & (np.diff(key[at]) == 0)).any():
        at = at[np.lexsort((time[at], key[at]))]
    return at


def _interleaved(key: np.ndarray) -> bool:
    runs = key[~continues(key)]
    return not pd.Index(runs).is_unique


def _pair(flags: np.ndarray) -> np.ndarray:
    """The first flagged position and the one after it, or nothing."""
    return np.argmax(flags) + np.arange(2 * flags.any())


def _refuse_repeats(table: Table, episode: Coded, pair: np.ndarray) -> None:
    if len(pair):
        label = episode.labels[episode.codes[pair]].tolist()[0]
        raise table.error(
            pair[1],
            f"this step appears twice in episode {label!r}, here and in "
            f"{table.row_name(pair[0])}. Drop one row, or name more columns in episode="
            + ("." if table.file is None else ', such as "file", which is the name of the file.'),
        )


def link(rows: CodedRows, source: str, *, shared_origin: bool) -> Log:
    """The decisions among some rows, each with its outcome."""
    episode, state, action = rows.episode.codes, rows.state.codes, rows.action.codes
    decides, onward = (state >= 0) & (action >= 0), follows(episode, rows.tick)
    after = np.where(onward, np.roll(state, -1), UNKNOWN)
    # An ending flagged on the final observation belongs to the decision that led there.
    ends = rows.ends | (onward & np.roll(rows.ends & (action < 0), -1))
    notes = _notes(rows, decides, onward, after)
    following = (after if rows.next_state is None else rows.next_state)[decides]
    del after
    opens = np.diff(episode[decides], prepend=-1) != 0
    first, numbered, tick = np.flatnonzero(opens), np.cumsum(opens) - 1, rows.tick[decides]
    if not shared_origin:
        tick -= tick[first][numbered]
    carried = taken(rows.carried, decides)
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
    if len(pair := _pair(continues(rows.episode.codes[decides]) & ~continues(codes))):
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
