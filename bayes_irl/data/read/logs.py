"""`read_log`: from a table, a Minari data set or trajectories to a `Log`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.formula import Formula
from bayes_irl.data.labels import levels
from bayes_irl.data.log import NO_COLUMN, UNKNOWN, Binned, Log, continues, place, row_name, taken
from bayes_irl.data.read.bins import checked_bins
from bayes_irl.data.read.cells import Table, heading_key
from bayes_irl.data.read.choices import SeenColumns, by_decision, seen_in
from bayes_irl.data.read.clock import Clock, read_clock
from bayes_irl.data.read.columns import Coded, number_column
from bayes_irl.data.read.conditions import holds, orders_of
from bayes_irl.data.read.episodes import (
    CodedRows,
    Order,
    counted,
    declare_endings,
    link,
    next_states,
    order_rows,
    question_order,
)
from bayes_irl.data.read.request import TIMES, Request, open_source, request_of
from bayes_irl.data.read.roles import (
    identifiers,
    refuse_absent,
    refuse_na,
    refuse_strays,
    role_labels,
)

Names = str | Sequence[str]
_BYTES_PER_ROW = 130  # at the peak, beyond the table itself


def read_log(
    source: Any,
    *,
    episode: Names | None = "episode",
    state: Names = "state",
    action: Names = "action",
    step: str | None = None,
    next_state: Names | None = None,
    terminated: bool | str | None = None,
    where: str | None = None,
    states: Iterable | None = None,
    actions: Iterable | None = None,
    bins: Mapping[str, float | Sequence[float]] | None = None,
    missing: Any = None,
    decimal: str | None = None,
    cluster: Names | None = None,
    endings: Any = None,
    encoding: str | None = None,
    covariates: Names | None = None,
    alternative: str | None = None,
    weight: str | None = None,
    origin: Any = None,
) -> Log:
    """Read a log with one row per decision, or one for each alternative of a decision.

    Args:
        source: A pandas, polars or Arrow table; a CSV, TSV, xlsx, Parquet, Feather, JSON Lines,
            Stata, SPSS or SAS file, by its path or open; a list or pattern of files, whose names
            are the column "file"; a Minari data set or its folder; or a list of trajectories
            with T + 1 observations and T actions each.
        episode: The column, or the columns, that name each row's episode. None makes one episode.
            With `alternative` or `state=[]` it may be left out, and each decision stands alone.
        state: The column, or the columns, of the state. `[]` means that there is one state.
        action: The column, or the columns, of the action. With `alternative`, the column that
            marks the chosen row.
        step: A column of step numbers, dates or times. Without it, rows are in order, and
            a column that says otherwise is an error, unless `step=[]`.
        next_state: Columns that match `state`. Without them, a row leads to the episode's next
            row, and a last row with a state and no action is the final observation.
        terminated: A column or a formula that marks the rows that end the process; True if each
            episode's last row does; False if each log just stops. It must be given, unless the
            source is Minari's or trajectories that carry their own flags.
        where: A formula that picks rows. No transition crosses a row that it drops.
        states: All the states' labels, in order. By default they are those seen, sorted, or a
            categorical column's categories.
        actions: All the actions' labels, in the same way.
        bins: For each continuous column, a width or edges. A bin's label is its lower edge.
        missing: Codes that mean "missing", or a mapping from columns to their codes.
        decimal: "." or ",", for a file in which a number such as 1,234 is ambiguous.
        cluster: The columns whose episodes go together, such as one person's many episodes. By
            default each episode stands alone.
        endings: States in which the process ends, for those that the log never shows.
        encoding: For a text file that is not UTF-8, UTF-16 or Windows-1252, such as "gbk".
        covariates: Columns that the expert saw and that are not states, such as prices.
        alternative: For a long table, the column of each row's action. The rows of one episode
            and step make a decision, and an alternative with no row is not open there.
        weight: A column of survey weights, one for each decision.
        origin: The `step` of stage 0, or "first" for each episode's own first decision. With a
            horizon it must be given if the episodes start at different step numbers.
    """
    (log,) = read_logs(**locals(), by=()).values()
    return log


def read_logs(
    source: Any,
    *,
    by: Names,
    episode: Names | None = "episode",
    state: Names = "state",
    action: Names = "action",
    step: str | None = None,
    next_state: Names | None = None,
    terminated: bool | str | None = None,
    where: str | None = None,
    states: Iterable | None = None,
    actions: Iterable | None = None,
    bins: Mapping[str, float | Sequence[float]] | None = None,
    missing: Any = None,
    decimal: str | None = None,
    cluster: Names | None = None,
    endings: Any = None,
    encoding: str | None = None,
    covariates: Names | None = None,
    alternative: str | None = None,
    weight: str | None = None,
    origin: Any = None,
) -> dict[Hashable, Log]:
    """One log for each value of the `by` columns, sorted. The other arguments are `read_log`'s.

    The logs share their states and actions, so an action that one group never plays is still
    open to it.
    """
    arguments = {name: value for name, value in locals().items() if name != "source"}
    table, request = open_source(source, request_of(arguments))
    what = f"{table.source}, with {len(table):,} rows,"
    check_memory(_BYTES_PER_ROW * len(table), what, "Read fewer rows at a time.")
    orders = orders_of(table, request, [*request.state, *request.action, *request.covariates])
    keys, seen = _keys(table, request), None
    if request.chosen:
        table, keys, seen = _one_row_each(table, request, keys)
    order = _order(table, request, keys)
    rows, notes = _code(table, request, keys.episodes, order, seen)
    groups = keys.groups.take(order.position)
    columns = (keys.episodes, groups, rows.cluster, rows.state, rows.action)
    found = [note for column in columns if column is not None for note in column.notes]
    notes = tuple(dict.fromkeys([*table.notes, *found, *notes, *order.notes]))
    later = _endings_show_later(table, request, rows)
    steps = _first_steps(rows, groups, order, keys.clock) if request.origin is None else None
    whole, shared_origin = table.source, request.origin not in (None, "first")
    del table, order, keys, seen  # they would add a third to the peak of memory

    logs, bounds = {}, np.searchsorted(groups.codes, np.arange(len(groups.labels) + 1))
    for label, start, stop in zip(groups.labels.tolist(), bounds, bounds[1:], strict=False):
        name = f"{whole} ({', '.join(map(str, request.by))} {label})" if request.by else whole
        if start < stop:
            log = link(rows.part(slice(start, stop)), name, shared_origin=shared_origin)
            log = replace(log, orders=orders, endings_show_later=later, first_steps=steps)
            logs[label] = _finish(log, request, notes)
    if not any(logs.values()):
        raise InputError(f"{whole} has no row with both a state and an action.")
    return {key: declare_endings(log, request.endings) for key, log in logs.items() if len(log)}


class _Keys(NamedTuple):
    """Every row's episode, group and step, and whether `where` keeps it."""

    episodes: Coded
    groups: Coded
    clock: Clock | None
    kept: Bool[np.ndarray, " row"]


def _keys(table: Table, request: Request) -> _Keys:
    episodes = identifiers(table, request.episode, request)
    refuse_strays(table, request, episodes)
    clock = None
    if request.step:
        origin = None if request.origin == "first" else request.origin
        clock = read_clock(table, request.step[0], request.missing_in(*request.step), origin)
    kept = np.ones(len(table), bool)
    if request.where is not None:
        kept = holds(request.where, "where", table, request, {})
    if not kept.any():
        raise InputError(f'where, "{request.where}": no row of {table.source} passes. Loosen it.')
    groups = identifiers(table, request.by, request)
    refuse_absent(table, request.episode, kept & (episodes.codes < 0))
    refuse_absent(table, request.by, kept & (groups.codes < 0))
    if clock is not None:
        refuse_absent(table, request.step, kept & ~clock.known)
    return _Keys(episodes, groups, clock, kept)


def _one_row_each(table: Table, request: Request, keys: _Keys) -> tuple[Table, _Keys, SeenColumns]:
    """A long table's chosen rows, and what the others say."""
    episodes, groups, clock, kept = keys
    alternative = role_labels(table.only(kept), [request.action], request, "actions")
    shared = [episodes.codes, groups.codes] + ([] if clock is None else [clock.time])
    at, kept, seen = by_decision(table, request, shared, kept, alternative)
    if clock is not None:
        clock = clock._replace(time=clock.time[at], known=clock.known[at])
    return table.take(at), _Keys(episodes.take(at), groups.take(at), clock, kept), seen


def _order(table: Table, request: Request, keys: _Keys) -> Order:
    episodes, groups, clock, kept = keys
    order = order_rows(table, episodes, np.where(kept, groups.codes, UNKNOWN), clock)
    if request.order_unstated:
        spared = [*request.state, *request.action, *request.next_state]
        names = [n for n in table.frame if n not in spared and TIMES.search(heading_key(n))]
        question_order(table, names, episodes, order)
    if table.file is None:
        return order
    return order._replace(notes=order.notes + _across_files(table, request, episodes, order))


def _first_steps(
    rows: CodedRows, groups: Coded, order: Order, clock: Clock | None
) -> tuple[int, int] | None:
    """The range of the step numbers of the episodes' first decisions, if they differ."""
    decides = (rows.state.codes >= 0) & (rows.action.codes >= 0)
    if clock is None or not clock.counts or not decides.any():
        return None
    inner = continues(rows.episode.codes[decides]) & continues(groups.codes[decides])
    steps = clock.time[order.position[decides][~np.roll(inner, 1)]]
    return (int(steps.min()), int(steps.max())) if np.ptp(steps) else None


def _across_files(table: Table, request: Request, episodes: Coded, order: Order) -> tuple[str, ...]:
    """One label in two files may be two episodes. Only their steps can show that it is one."""
    at, mend = order.position, 'add "file", which is the name of the file, to episode='
    crosses = continues(episodes.codes[at]) & ~continues(pd.Categorical(table.file).codes[at])
    crosses &= ~order.last
    if not crosses.any():
        return ()
    last, first = at[np.argmax(crosses) + np.arange(2)]
    text = f"The episode of {table.row_name(last)} goes on in {table.row_name(first)}"
    if not request.step:
        raise InputError(f"{text}. If these are two episodes, {mend}; if they are one, give step=.")
    return (f"{text}. If these are two episodes, {mend}.",)


def _code(
    table: Table, request: Request, episodes: Coded, order: Order, long: SeenColumns | None
) -> tuple[CodedRows, tuple[str, ...]]:
    """The kept rows in order, with their labels as integers, and notes on the covariates."""
    kept, episode = table.take(order.position), episodes.take(order.position)
    pairs = [[name, *request.next_state[i : i + 1]] for i, name in enumerate(request.state)]
    state = Coded(np.zeros(len(kept), int), pd.Index([0], name=NO_COLUMN))
    if request.state:
        state = role_labels(kept, pairs, request, "states")
    if long is None:
        action = role_labels(kept, [[name] for name in request.action], request, "actions")
        if request.actions is None and len(request.action) == 1:
            refuse_na(kept, action)
        _, carried, notes = seen_in(kept, request, action)
    else:
        action, carried = long.action.take(order.position), taken(long.fields, order.position)
        notes = long.notes
    following = state.codes[len(kept) :] if request.next_state else None
    state = state._replace(codes=state.codes[: len(kept)])
    if isinstance(request.terminated, str):
        after = next_states(episode.codes, order.tick, state.codes)
        after = after if following is None else following
        ends = _ends(table, request, order, state._replace(codes=after))
    else:
        ends = order.last & bool(request.terminated)
    cluster = identifiers(kept, request.cluster, request) if request.cluster else None
    if cluster is not None:
        refuse_absent(kept, request.cluster, (cluster.codes < 0) & (action.codes >= 0))
    carried["binned"] = {
        name: _unbinned(kept, [name, *rest], request)
        for name, *rest in pairs
        if name in request.bins
    }
    if not request.state:  # no row leaves its next state in doubt
        following = state.codes
    rows = CodedRows(
        episode, state, action, following, ends, order.tick, kept.rows, kept.file, cluster, carried
    )
    return rows, notes


def _unbinned(table: Table, names: list[str], request: Request) -> Binned:
    values = number_column(table, names, missing=request.missing_in(*names)).reshape(len(names), -1)
    following = values[1] if len(names) > 1 else np.roll(values[0], -1)
    return Binned(checked_bins(names[0], request.bins[names[0]]), values[0], following)


def _ends(table: Table, request: Request, order: Order, after: Coded) -> Bool[np.ndarray, " row"]:
    """Where `terminated` holds. It may read `next_<column>`, as a reward's formula does.

    It sees the whole table, so that a label which `where` drops is not taken for a slip.
    """
    codes = np.full(len(table), UNKNOWN)
    codes[order.position] = after.codes
    derived = {f"next_{level.name}": Coded(codes, level) for level in levels(after.labels)}
    return holds(request.terminated, "terminated", table, request, derived)[order.position]


def _endings_show_later(table: Table, request: Request, rows: CodedRows) -> bool:
    """Whether `terminated` reads the next state, or marks final observations alone."""
    if not isinstance(request.terminated, str):
        return False
    following = {*request.next_state, *(f"next_{name}" for name in request.state)}
    if request.terminated not in table.frame and following & Formula(request.terminated, "").names:
        return True
    return bool(rows.ends.any() and (rows.action.codes[rows.ends] < 0).all())


def _finish(log: Log, request: Request, notes: tuple[str, ...]) -> Log:
    inner = continues(log.episode)[: len(log)]
    if (early := log.terminated & inner).any():
        at = int(np.argmax(early))
        raise InputError(
            f"{place(log, at)}: the process ends here, yet the episode goes on in "
            f"{row_name(log.row, log.file, at + 1)}. Mend terminated=, name more columns in "
            "episode=, or drop the later rows with where=."
        )
    if not isinstance(request.terminated, str) and request.terminated:
        text = "Episodes whose last row was dropped or gives no decision count as cut off"
        notes += counted(text, log, ~inner & ~log.terminated)
    elif request.terminated and not log.terminated.any():
        notes += (f'No row has terminated, "{request.terminated}": every episode is cut off.',)
    for kind, labels, codes in (
        ("states", log.states, log.state),
        ("actions", log.actions, log.action),
    ):
        fractional = [level.name for level in levels(labels) if level.dtype.kind == "f"]
        if fractional and len(log) > 50 and 2 * np.count_nonzero(np.bincount(codes)) > len(log):
            notes += (
                f"Most {kind} occur once. If {fractional[0]!r} is continuous, cut it with bins=.",
            )
    return replace(
        log,
        declared_states=request.states is not None,
        declared_actions=request.actions is not None,
        notes=(*notes, *log.notes),
    )
