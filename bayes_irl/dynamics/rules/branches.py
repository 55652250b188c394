"""The rules, worked out for every reachable pair.

Two pairs are of one *kind* if they read the same rows of the factors and their branches merge in
the same way. Such pairs have the same probabilities, though not the same outcomes. A problem with
millions of pairs seldom has more than a few hundred kinds, and all the statistics is done on those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import Entries, Space, count_starts
from bayes_irl.data.labels import label_index, sort_labels
from bayes_irl.data.log import UNKNOWN, Log, with_states
from bayes_irl.dynamics.layout import lay_out
from bayes_irl.dynamics.rules.applied import Codes, Factor, Rules
from bayes_irl.dynamics.rules.dynamics import Dynamics
from bayes_irl.dynamics.rules.reachable import Legal, Reached, reach, refuse_contradictions
from bayes_irl.planning.kernel import Kernel, Layers, Layout
from bayes_irl.rewards.cells import classes

_WIDEST = 32  # outcomes of a pair; the pass is written out over them
_BLOCKS_A_STAGE = 4  # so that at most a fifth of the work is padding


class FactorTable(NamedTuple):
    """A factor's probabilities are a table with one row for each setting of its parents."""

    factor: Factor
    settings: pd.DataFrame  # a column for each parent
    cell: Int[np.ndarray, "kind branch"]  # row * values + value

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.settings), len(self.factor.values)


@dataclass(frozen=True, eq=False)
class Branches:
    """`entries` lists each pair's possible outcomes in order, and `rank` counts along them."""

    entries: Entries
    outcomes: int
    kind: Int[np.ndarray, " pair"]
    rank: Int[np.ndarray, "kind branch"]  # the entry of the pair's row to which the branch leads
    ended: Bool[np.ndarray, "kind branch"]
    tables: tuple[FactorTable, ...]
    stage: Int[np.ndarray, " state"]  # the first at which a state is decided in; -1 if never
    own_stage: Int[np.ndarray, " state"] | None  # see `own_stages`
    named: Int[np.ndarray, " named"]  # the states that the logs show or declare

    @property
    def shape(self) -> tuple[int, ...]:
        """How many values each factor has. A branch is a cell of this shape."""
        return tuple(table.shape[1] for table in self.tables)

    @cached_property
    def layout(self) -> Layout:
        return closed_layout(self.entries, self.outcomes, self.own_stage)

    @cached_property
    def entry_rank(self) -> Int[np.ndarray, " entry"]:
        length = np.bincount(self.entries.row)
        return np.arange(len(self.entries.row)) - np.repeat(np.cumsum(length) - length, length)

    @cached_property
    def idle_by_kind(self) -> Bool[np.ndarray, "factor kind"]:
        """The factors on which a pair's outcome does not depend."""
        return self.idle(np.arange(len(self.rank)), self.rank)

    def idle(
        self, kind: Int[np.ndarray, " case"], result: Int[np.ndarray, "case branch"]
    ) -> Bool[np.ndarray, "factor case"]:
        """The factors whose value makes no difference to the result, not even as a parent."""
        shape = (len(kind), *self.shape)
        idle, watched = np.ones((len(self.tables), len(kind)), bool), [result.reshape(shape)]
        for at, table in reversed(list(enumerate(self.tables))):
            for array in watched:
                same = array == array.take([0], axis=at + 1)
                idle[at] &= same.all(axis=tuple(range(1, len(shape))))
            watched.append((table.cell[kind] * ~idle[at, :, None]).reshape(shape))
        return idle


def expand(
    dynamics: Dynamics,
    logs: Sequence[Log],
    space: Space,
    legal: str | Bool[np.ndarray, "state action"] | None,
    horizon: int | None,
) -> tuple[list[Log], Space, Bool[np.ndarray, "state action"], Branches]:
    """The logs, their space and its legal pairs, widened to all that the rules reach."""
    declared = np.unique(np.concatenate([log.endings for log in logs]))
    declared = declared[~space.goes_on[declared]]
    undeclared = any((log.terminated & ~np.isin(log.next_state, declared)).any() for log in logs)
    rules = Rules(dynamics, space, declared, learn_ending=undeclared)
    for log in logs:
        refuse_contradictions(rules, log)
    allowed = _legal(rules, legal)
    reached = reach(rules, allowed, _first_stages(logs, space, horizon), horizon)
    states, order = _labels(rules, reached.codes, keep_order=logs[0].declared_states)
    moved = np.argsort(order).astype(np.int32)
    reached = Reached._make(part[order] for part in reached)
    reached = reached._replace(following=moved[reached.following])
    mask = np.ones((len(states), len(space.actions)), bool)
    asked = reached.stage >= 0 if isinstance(legal, np.ndarray) else reached.goes_on
    mask[asked] = allowed(reached.codes[asked])
    mask |= ~mask.any(axis=1, keepdims=True)

    logs = [with_states(log, states, moved) for log in logs]
    endings = np.union1d(
        np.append(moved, [UNKNOWN])[space.endings], reached.following[reached.ended]
    )
    if UNKNOWN in endings:  # the log cannot tell the endings apart, so neither may the model
        endings, logs = endings[:1], [_with_unnamed_endings(log) for log in logs]
    fixed = space.declared and len(states) == len(space.states)
    space = replace(space, states=states, endings=endings, goes_on=reached.goes_on, declared=fixed)
    own_stage = own_stages(reached, mask, logs[0], horizon)
    named = moved[: len(rules.logged)]
    return logs, space, mask, _branches(rules, reached, space, mask, own_stage, named)


def _with_unnamed_endings(log: Log) -> Log:
    next_state = np.where(log.terminated, UNKNOWN, log.next_state)
    return replace(log, next_state=next_state, endings=log.endings[:0])


def _first_stages(
    logs: Sequence[Log], space: Space, horizon: int | None
) -> Int[np.ndarray, " state"]:
    """Every state that the logs name is followed at least once, so that its own rows are right."""
    stage = np.full(len(space.states), (horizon or 1) - 1)
    np.minimum.at(stage, logs[0].state, logs[0].stage)
    stage[count_starts(logs[0]) > 0] = 0  # a plan starts there, even if no episode is at stage 0
    return np.where(space.goes_on, stage, -1)


def _legal(rules: Rules, legal: str | np.ndarray | None) -> Legal:
    actions = np.arange(len(rules.space.actions))[None]
    if not isinstance(legal, np.ndarray):
        formula = rules.formula(legal or "true", "legal")

        def by_formula(states: Codes) -> np.ndarray:
            values = formula.unchecked(rules.values(states, actions))
            return np.broadcast_to(values > 0, (len(states), actions.size, 1))[..., 0]

        return by_formula

    def by_array(states: Codes) -> np.ndarray:
        at = rules.logged_position(list(states.T))
        if (at == UNKNOWN).any():
            raise InputError(
                f"The rules reach the state {rules.describe(states[at.argmin()])}, for which the "
                "array in legal= has no row. Write legal= as a formula, or declare all the states."
            )
        return legal[at]

    return by_array


def _labels(rules: Rules, codes: Codes, keep_order: bool) -> tuple[pd.Index, np.ndarray]:
    """The states' labels, sorted or with the declared ones first, and where each came from."""
    names = rules.space.states.names
    ranked = [sort_labels(c.labels(n)) for c, n in zip(rules.columns.values(), names, strict=True)]
    ranks = np.stack([rank[column] for (rank, _), column in zip(ranked, codes.T, strict=True)])
    declared = np.minimum(np.arange(len(codes)), len(rules.logged) * keep_order)
    order = np.lexsort([*ranks[::-1], declared])
    if len(names) == 1:
        return ranked[0][1][ranks[0, order]], order
    levels = [labels for _, labels in ranked]
    return pd.MultiIndex(levels, ranks[:, order], names=names, verify_integrity=False), order


def _branches(
    rules: Rules,
    reached: Reached,
    space: Space,
    legal: Bool[np.ndarray, "state action"],
    own_stage: Int[np.ndarray, " state"] | None,
    named: Int[np.ndarray, " named"],
) -> Branches:
    following = np.where(reached.ended & (UNKNOWN in space.endings), UNKNOWN, reached.following)
    outcome = space.outcome(following, reached.ended).reshape(-1, rules.branches)
    order = np.argsort(outcome, axis=1)
    outcome = np.take_along_axis(outcome, order, axis=1)
    opens = np.diff(outcome, axis=1, prepend=-1) > 0
    entries = Entries(opens.nonzero()[0], outcome[opens], (1, *space.shape))
    rank = np.empty(outcome.shape, np.int32)
    np.put_along_axis(rank, order, np.cumsum(opens, axis=1) - 1, axis=1)

    live = legal & (reached.stage >= 0)[:, None]
    rows = [_rows(rules, reached, factor, live) for factor in rules.factors]
    ended = reached.ended.reshape(rank.shape)
    keys = [*(2 * rank + ended).T, *(key for row, _ in rows for key in row.T)]
    kinds = classes(len(rank), keys)
    tables = (
        FactorTable(factor, settings, row[kinds.first] * len(factor.values) + value)
        for factor, (row, settings), value in zip(rules.factors, rows, rules.value, strict=True)
    )
    by_kind = kinds.of, rank[kinds.first], ended[kinds.first], tuple(tables)
    return Branches(entries, len(space.next_state), *by_kind, reached.stage, own_stage, named)


def _rows(
    rules: Rules, reached: Reached, factor: Factor, live: Bool[np.ndarray, "state action"]
) -> tuple[Int[np.ndarray, "pair #branch"], pd.DataFrame]:
    """The row of a factor's table that each pair reads, and the parents' values in each row."""
    if not factor.parents:
        return np.zeros((live.size, 1), int), pd.DataFrame(index=range(1))
    parents = {name: _parent(rules, reached, name) for name in factor.parents}
    shape = (*live.shape, max(codes.shape[2] for codes, _ in parents.values()))
    keys = [np.broadcast_to(codes, shape)[live].ravel() for codes, _ in parents.values()]
    found = classes(len(keys[0]), keys)
    ranks = [key[found.first] for key in keys]
    order = np.lexsort(ranks[::-1])
    row = np.zeros(shape, int)
    row[live] = np.argsort(order)[found.of].reshape(-1, shape[2])
    pairs = zip(parents.items(), ranks, strict=True)
    settings = pd.DataFrame({name: labels[rank[order]] for (name, (_, labels)), rank in pairs})
    return row.reshape(live.size, -1), settings


def _parent(rules: Rules, reached: Reached, name: str) -> tuple[np.ndarray, pd.Index]:
    """A parent over (state, action, branch), as positions among its sorted labels."""
    keys, columns = [factor.key for factor in rules.factors], list(rules.columns)
    at: Any
    if name in rules.actions:
        labels, at = label_index(rules.actions[name], name), np.s_[None, :, None]
    elif name in keys:
        factor = keys.index(name)
        labels = label_index(rules.factors[factor].values, name)
        at = rules.value[None, None, factor]
    else:
        column = name if name in columns else name.removeprefix("next_")
        labels, codes = rules.columns[column].labels(name), reached.codes[:, columns.index(column)]
        at = codes[:, None, None] if name in columns else codes[reached.following]
    ranks, labels = sort_labels(labels)
    return ranks[at], labels


def own_stages(
    reached: Reached, legal: Bool[np.ndarray, "state action"], expert: Log, horizon: int | None
) -> Int[np.ndarray, " state"] | None:
    """The one stage at which each state is decided in, or -1. None if some state has several."""
    stage = np.full(len(legal), -1)
    states, now = np.unique(expert.state[expert.stage == 0]), 0
    while len(states) and now < (horizon or np.inf):
        stage[states] = now
        arrives = np.zeros(len(stage), bool)
        arrives[reached.following[states][legal[states, :, None] & ~reached.ended[states]]] = True
        arrives[expert.state[expert.stage == now + 1]] = True  # an episode may start late
        states, now = np.flatnonzero(arrives), now + 1
        if (stage[states] >= 0).any():
            return None
    judged = expert.stage < (horizon or np.inf)
    agrees = np.array_equal(stage[expert.state[judged]], expert.stage[judged])
    return stage if agrees and judged.any() else None


def closed_layout(
    entries: Entries, outcomes: int, stage: Int[np.ndarray, " state"] | None
) -> Layout:
    """Each row's entries are its whole support. With `stage`, from `own_stages`, it has layers."""
    length, shared = np.bincount(entries.row), np.ones(outcomes)
    if stage is None or length.max() > _WIDEST:
        return lay_out(entries, shared, closed=True)

    def action_major(array: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(array.reshape(*entries.shape, -1).swapaxes(1, 2), np.int32)

    slot, first = np.arange(length.max()), (np.cumsum(length) - length)[:, None]
    used = slot < length[:, None]
    entry = first + slot * used  # an unused slot repeats the first outcome, with probability 0
    outcome = action_major(entries.outcome[entry])
    empty = Kernel(outcome, None, shared, successors=outcome, layers=_blocks(stage))
    return Layout(empty, (action_major((entry + 2) * used),))


def _blocks(stage: Int[np.ndarray, " state"]) -> Layers:
    states = np.argsort(stage, kind="stable")[np.count_nonzero(stage < 0) :]
    count = np.bincount(stage[states])
    size = -(-len(states) // (_BLOCKS_A_STAGE * len(count)))
    blocks = -(-count // size)
    padding = blocks * size - count
    table = np.full((blocks.sum(), size), -1, np.int32)
    table.ravel()[np.arange(len(states)) + (np.cumsum(padding) - padding)[stage[states]]] = states
    return Layers(np.repeat(np.arange(len(count), dtype=np.int32), blocks), table)
