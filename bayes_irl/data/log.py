"""A log of decisions, with its labels coded as integers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped
from pandas.api.types import union_categoricals

from bayes_irl._util.errors import InputError

UNKNOWN = -1
"""The `next_state` of a row that was cut off, or that ended in a state the log does not name."""

NO_COLUMN = "(no state)"
"""The name of `Log.states` where the log has no state column, and so one state."""

CODES = ("episode", "stage", "state", "action", "next_state", "terminated", "row")
"""The arrays that every log has."""

_PER_DECISION = (*CODES, "file", "binned", "covariates", "offered", "weight", "action_row")


class Binned(NamedTuple):
    """A state column before it was cut into `bins`, which are a width or edges."""

    bins: Float[np.ndarray, "*edge"]
    value: Float[np.ndarray, " decision"]
    next_value: Float[np.ndarray, " decision"]  # NaN where the next state is unknown


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log:
    """One entry per decision, sorted by episode and stage. `read_log` makes one.

    `states`, `actions` and `episodes` hold the labels and are named after the log's columns
    (a `MultiIndex` for several); the arrays hold positions in them. `stage` counts from 0 at
    the origin, which by default is each episode's first decision. `row` is the row's number in
    `source`, or in its `file` if there were several, for messages.

    `covariates` are floats with NaN where one is missing, or texts with None. One that is the
    same for all the actions has a single column. `weight` holds survey weights, as given. A log
    from a long table has `offered`, which is false where an action had no row, and `action_row`,
    each of those rows' number. `first_steps` are the lowest and the highest step at which an
    episode starts, if they differ and no origin was given.

    `clusters` holds one label for each episode, or is None if each episode stands alone.
    `endings` are the positions, sorted, of the states that were declared to end the process.
    `orders` lists, from low to high, the text labels of each column that has an order of its own.
    `endings_show_later` says that an ending is told from the state after it, so that a row with no
    next state may have ended the process unseen.
    """

    states: pd.Index
    actions: pd.Index
    episodes: pd.Index
    episode: Int[np.ndarray, " decision"]
    stage: Int[np.ndarray, " decision"]
    state: Int[np.ndarray, " decision"]
    action: Int[np.ndarray, " decision"]
    next_state: Int[np.ndarray, " decision"]
    terminated: Bool[np.ndarray, " decision"]
    row: Int[np.ndarray, " decision"]
    source: str
    declared_states: bool = False
    declared_actions: bool = False
    clusters: pd.Index | None = None
    endings: Int[np.ndarray, " ending"] = field(default_factory=lambda: np.zeros(0, int))
    orders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    binned: Mapping[str, Binned] = field(default_factory=dict)
    file: pd.Categorical | None = None
    endings_show_later: bool = False
    covariates: Mapping[str, Shaped[np.ndarray, "decision #action"]] = field(default_factory=dict)
    offered: Bool[np.ndarray, "decision action"] | None = None
    action_row: Int[np.ndarray, "decision action"] | None = None
    weight: Float[np.ndarray, " decision"] | None = None
    first_steps: tuple[int, int] | None = None
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.state)

    def __repr__(self) -> str:
        head = (
            f"Log of {self.source}: {len(self):,} decisions in {len(self.episodes):,} episodes, "
            f"{len(self.states):,} states, {len(self.actions):,} actions"
        )
        if self.clusters is not None:
            head += f", {self.clusters.nunique():,} clusters"
        if self.covariates:
            head += f", covariates {', '.join(map(str, self.covariates))}"
        return "\n".join([head, *self.notes])

    def to_frame(self) -> pd.DataFrame:
        """One row for each decision, in the log's own labels.

        It adds the columns `step`, `next_<column>` and `terminated` and, where the log has them,
        `weight`, `offered_<action>` and `<covariate>_<action>`.
        """
        states = self.states.to_frame(index=False).drop(columns=NO_COLUMN, errors="ignore")
        following = states.add_prefix("next_").convert_dtypes()
        parts = [
            self.episodes[self.episode].to_frame(index=False),
            pd.DataFrame({"step": self.stage}),
            states.iloc[self.state].reset_index(drop=True),
            self.actions[self.action].to_frame(index=False),
            following.reindex(self.next_state).reset_index(drop=True),
            pd.DataFrame({"terminated": self.terminated}),
        ]
        seen = [item for item in self.covariates.items() if item[0] not in self.episodes.names]
        if self.offered is not None and not self.offered.all():
            seen.append(("offered", self.offered))
        if self.weight is not None:
            seen.append(("weight", self.weight[:, None]))
        for name, values in seen:
            names = [name] if values.shape[1] == 1 else [f"{name}_{a}" for a in self.actions]
            parts.append(pd.DataFrame(values, columns=names))
        return pd.concat(parts, axis=1)


def place(log: Log, decision: Any, action: Any = None) -> str:
    """Where a decision stands in the source, to open a message: "bus.csv, row 812".

    In a long table that is its chosen row, or else the row of the `action` at this position.
    """
    rows = log.row
    if action is not None and log.action_row is not None:
        own = log.action_row[:, action]
        rows = own if own[decision] != UNKNOWN else rows
    return f"{log.source}, {row_name(rows, log.file, decision)}"


def row_name(rows: Int[np.ndarray, " row"], file: pd.Categorical | None, position: Any) -> str:
    """Such as "row 12", or "row 12 of p01.csv" if there are several files."""
    return f"row {rows[position]}" + ("" if file is None else f" of {file[position]}")


def check_origin(log: Log, horizon: int | None) -> None:
    """Refuse a log whose stages are in doubt, if the horizon makes them matter."""
    if log.first_steps is not None and horizon not in (None, 1):
        low, high = log.first_steps
        raise InputError(
            f"{log.source}: the episodes start at different steps, from {low} to {high}, and with "
            f"horizon={horizon} it matters which is stage 0. Read the log with origin={low} if "
            'they share one clock, or with origin="first" if each starts its own.'
        )


def episode_clusters(log: Log) -> Int[np.ndarray, " episode"]:
    """Each episode's cluster, numbered from 0. Index it by `log.episode` for each decision's."""
    return np.arange(len(log.episodes)) if log.clusters is None else log.clusters.factorize()[0]


def with_states(log: Log, states: pd.Index, moved: Int[np.ndarray, " state"]) -> Log:
    """The log under other state labels, among which its state s is at `moved[s]`."""
    return replace(
        log,
        states=states,
        state=moved[log.state],
        next_state=np.append(moved, [UNKNOWN])[log.next_state],
        endings=np.unique(moved[log.endings]),
    )


def with_actions(log: Log, actions: pd.Index, moved: Int[np.ndarray, " action"]) -> Log:
    """The log under other action labels. In a long table, the new ones are never offered."""
    log = replace(log, actions=actions, action=moved[log.action])
    if log.offered is None or log.action_row is None:
        return log

    def spread(values: np.ndarray, fill: Any) -> np.ndarray:
        wider = np.full((len(log), len(actions)), fill, values.dtype)
        wider[:, moved] = values
        return wider

    covariates = {
        name: values if values.shape[1] == 1 else spread(values, missing_value(values))
        for name, values in log.covariates.items()
    }
    offered, rows = spread(log.offered, False), spread(log.action_row, UNKNOWN)
    return replace(log, covariates=covariates, offered=offered, action_row=rows)


def missing_value(covariate: np.ndarray) -> float | None:
    return np.nan if covariate.dtype.kind == "f" else None


def has_outcome(log: Log) -> Bool[np.ndarray, " decision"]:
    """Which rows give a transition. The others were cut off."""
    return log.terminated | (log.next_state != UNKNOWN)


def went_on(log: Log) -> Bool[np.ndarray, " decision"]:
    """Which rows are known not to have ended the process, though their next state is unknown."""
    return ~has_outcome(log) & (not log.endings_show_later)


def continues(key: np.ndarray) -> Bool[np.ndarray, " row"]:
    """Whether the next row has the same key."""
    return np.append(key[1:] == key[:-1], False)


def last_rows(log: Log) -> Int[np.ndarray, " episode"]:
    """The position of each episode's last decision."""
    return np.flatnonzero(~continues(log.episode))


def take(log: Log, keep: Bool[np.ndarray, " decision"]) -> Log:
    """Some of a log's decisions, with all its labels."""
    return replace(log, **{name: taken(getattr(log, name), keep) for name in _PER_DECISION})


def taken(column: Any, keep: Any) -> Any:
    """Some rows of one of a log's fields, or of each in a dictionary of them."""
    if isinstance(column, Mapping):
        return {name: taken(part, keep) for name, part in column.items()}
    if isinstance(column, Binned):
        return Binned(column.bins, column.value[keep], column.next_value[keep])
    return None if column is None else column[keep]


def concatenate(*logs: Log) -> Log:
    """The episodes of logs with the same labels, numbered afresh.

    What only some of the logs have is filled in: a covariate is missing, a weight is 1, and every
    action is offered.
    """
    joined: dict[str, Any] = {
        name: np.concatenate([getattr(log, name) for log in logs]) for name in CODES
    }
    sizes, counts = list(map(len, logs)), np.array([len(log.episodes) for log in logs])
    joined["episode"] = joined["episode"] + np.repeat(np.cumsum(counts) - counts, sizes)
    for name, fill in (("weight", 1.0), ("offered", True), ("action_row", UNKNOWN)):
        joined[name] = _stacked([getattr(log, name) for log in logs], sizes, fill)
    covariates = {}
    for name, example in {k: v for log in logs for k, v in log.covariates.items()}.items():
        parts = [log.covariates.get(name) for log in logs]
        covariates[name] = _stacked(parts, sizes, missing_value(example))
    return replace(
        logs[0],
        **joined,
        episodes=pd.RangeIndex(counts.sum(), name="episode"),
        clusters=_joint_clusters(logs),
        endings=np.unique(np.concatenate([log.endings for log in logs])),
        orders={name: order for log in reversed(logs) for name, order in log.orders.items()},
        binned={},
        file=_joint_files(logs),
        endings_show_later=any(log.endings_show_later for log in logs),
        covariates=covariates,
        first_steps=next((log.first_steps for log in logs if log.first_steps), None),
    )


def _stacked(parts: Sequence[np.ndarray | None], sizes: Sequence[int], fill: Any) -> Any:
    shapes = [part.shape[1:] for part in parts if part is not None]
    if not shapes:
        return None
    shape = max(shapes)
    return np.concatenate([
        np.broadcast_to(fill if part is None else part, (size, *shape))
        for part, size in zip(parts, sizes, strict=True)
    ])  # fmt: skip


def _joint_files(logs: Sequence[Log]) -> pd.Categorical | None:
    """Each decision's own file or source, so that `place` still names it."""
    if all(log.file is None and log.source == logs[0].source for log in logs):
        return None
    return union_categoricals([
        one_file(log.source, len(log)) if log.file is None else log.file.remove_unused_categories()
        for log in logs
    ])  # fmt: skip


def one_file(name: str, rows: int) -> pd.Categorical:
    return pd.Categorical.from_codes(np.zeros(rows, np.int8), [name])


def _joint_clusters(logs: Sequence[Log]) -> pd.Index | None:
    """Logs share a cluster only if they name it by the same columns and the same label."""
    if all(log.clusters is None for log in logs):
        return None
    keys: list[tuple] = []
    for number, log in enumerate(logs):
        labels = pd.RangeIndex(len(log.episodes)) if log.clusters is None else log.clusters
        names = number if None in labels.names else tuple(labels.names)
        keys += [(names, label) for label in labels_of(labels)]
    if len({names for names, _ in keys}) == 1:
        return index_of([label for _, label in keys], labels.names)
    return pd.Index(index_of(keys, [None]).factorize()[0])


def labels_of(index: pd.Index) -> list:
    """As `tolist`, whose time grows with all the labels of the table that a log was cut from."""
    columns = [index.get_level_values(i).tolist() for i in range(index.nlevels)]
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def index_of(labels: list, names: Sequence[Any]) -> pd.Index:
    """An index with these columns. For several, each label is a tuple."""
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(labels, names=names)
    return pd.Index(labels, name=names[0], tupleize_cols=False)


def covariates_as_states(log: Log) -> Log:
    """The log with its covariates as further state columns, for a method that has only states."""
    _refuse_what_no_state_holds(log)
    bare = replace(log, covariates={}, offered=None, action_row=None, weight=None)
    if not log.covariates:
        return bare
    seen = pd.DataFrame({name: values[:, 0] for name, values in log.covariates.items()})
    whole = [name for name, x in seen.items() if x.dtype.kind == "f" and (x % 1 == 0).all()]
    seen = seen.astype(dict.fromkeys(whole, int))
    kind, kinds = pd.MultiIndex.from_frame(seen).factorize(sort=True)

    def paired(states: np.ndarray) -> np.ndarray:  # with every kind
        return np.add.outer(states * len(kinds), np.arange(len(kinds))).ravel()

    known = log.next_state != UNKNOWN
    state, following = log.state * len(kinds) + kind, log.next_state * len(kinds) + kind
    declared = np.arange(len(log.states)) if log.declared_states else log.endings
    used = np.unique(np.concatenate([state, following[known], paired(declared)]))
    columns = [
        log.states[used // len(kinds)].to_frame(index=False),
        kinds[used % len(kinds)].to_frame(index=False, name=list(seen)),
    ]
    labels = pd.concat(columns, axis=1).drop(columns=NO_COLUMN, errors="ignore")
    return replace(
        bare,
        states=labels.set_index(list(labels)).index,
        state=np.searchsorted(used, state),
        next_state=np.where(known, np.searchsorted(used, following), UNKNOWN),
        endings=np.searchsorted(used, paired(log.endings)),
    )


def _refuse_what_no_state_holds(log: Log) -> None:
    needs = "A screen needs one table of states and actions for the whole log."
    if log.weight is not None:
        raise InputError(
            f"{log.source} has weights, but a screen's uncertainty comes from counting decisions. "
            "Leave weight= out, or use infer."
        )
    if log.offered is not None and not log.offered.all():
        decision, action = np.argwhere(~log.offered)[0]
        raise InputError(
            f"{place(log, decision)}: this decision has no row for {log.actions[action]}. {needs} "
            "Give one row for each decision and say what is open with legal=, or use infer."
        )
    for name, values in log.covariates.items():
        if values.shape[1] > 1:
            raise InputError(
                f"{log.source}: the covariate {name} differs between the alternatives. {needs} "
                "Leave it out of covariates=, or use infer."
            )
        if (absent := pd.isna(values[:, 0])).any():
            raise InputError(
                f"{place(log, np.argmax(absent))}: the covariate {name} is missing. Fill it in, or "
                "drop its episode with where=."
            )
        if (changes := continues(log.episode) & ~continues(values[:, 0])).any():
            raise InputError(
                f"{place(log, np.argmax(changes) + 1)}: the covariate {name} changes within an "
                f"episode. {needs} Make it a state column, with bins=, or use infer."
            )
