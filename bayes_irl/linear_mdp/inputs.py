"""From `screen_linear`'s logs, features and rewards to a linear model."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from bayes_irl._util.arguments import whole_number
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.caty.estimates import check_start
from bayes_irl.data.formula import Formula
from bayes_irl.data.labels import levels, positions, unite
from bayes_irl.data.log import UNKNOWN, Log, check_origin, concatenate, has_outcome, place, take
from bayes_irl.dynamics.evidence import label
from bayes_irl.linear_mdp.features import (
    FeatureTable,
    PairFunction,
    call,
    for_each_action,
    read_features,
    whitened,
)
from bayes_irl.linear_mdp.planner import (
    Features,
    LinearModel,
    PerPair,
    Places,
    RangedReward,
    nodes_of,
    with_constant,
)
from bayes_irl.linear_mdp.posterior import outcome_weights
from bayes_irl.linear_mdp.rollouts import Rollouts, label_values, read_episodes
from bayes_irl.rewards.families import Linear
from bayes_irl.rewards.formulas import summands

_RIDGE = 1e-3  # keeps the regressions defined; the guard, and not the ridge, doubts thin data
_MOST_COPIES = 50_000  # decisions
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class LegalPairs:
    """The legal actions at each node. Functions get each state as an array of this `shape`."""

    log: Log
    nodes: Places
    shape: tuple[int, ...]
    horizon: int | None
    legal: Bool[np.ndarray, "node action"]

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        node, action = self.legal.nonzero()
        found = {} if self.horizon is None else {"stage": self.nodes.stage[node]}
        for labels, at in ((self.log.actions, action), (self.log.states, self.nodes.state[node])):
            found |= {str(level.name): level.to_numpy()[at] for level in levels(labels)}
        return found

    def table(self, form: str | Formula | PairFunction, what: str, ndim: int = 1) -> np.ndarray:
        """Values over (node, action), which are 0 where an action is not legal."""
        if isinstance(form, str):
            form = Formula(form, what, self.log.orders)
        if isinstance(form, Formula):
            found = form.evaluate(self.columns)
        else:
            node, action = self.legal.nonzero()
            states = label_values(self.log.states)[self.nodes.state[node]].reshape(-1, *self.shape)
            found = call(form, states, label_values(self.log.actions)[action], what, ndim)
        table = np.zeros((*self.legal.shape, *found.shape[1:]))
        table[self.legal] = found
        return table

    def restricted(self, legal: Any) -> "LegalPairs":
        if not (isinstance(legal, str) or callable(legal)):
            raise InputError("legal must be a formula, or a function of (states, actions).")
        table = self.table(legal, "legal")
        if not np.isin(table, (0, 1)).all():
            raise InputError("legal must be true or false for every state and action.")
        return replace(self, legal=table != 0)

    def features(self, features: PairFunction | list[str]) -> Features:
        if callable(features):
            return self.table(features, "features", 2)
        return np.stack([self.table(text, "feature") for text in features], axis=-1)

    def reward(self, reward: Any, what: str, features: Features) -> tuple[PerPair, np.ndarray]:
        """The part that a pair earns, and the part that each of the `outcomes` does."""
        nothing = np.zeros(len(self.log) + len(self.log.endings))
        if callable(reward):
            return self.table(reward, what), nothing
        if text := formula_of(reward):
            return self._formula(Formula(text, what, self.log.orders), nothing)
        try:
            weights = np.array(reward, float)
        except (TypeError, ValueError):
            weights = np.empty(0)
        size = features.shape[-1]
        staged = weights.ndim == 2 and self.horizon is not None and len(weights) >= self.horizon
        row = weights[0] if staged else weights
        if row.shape != (size,) or not np.isfinite(weights).all():
            raise InputError(
                f"{what} must be {size} finite weights, one for each feature, a row of them for "
                "each stage of the horizon, a formula, or a function of (states, actions)."
            )
        weights = weights[self.nodes.stage, None] if staged else weights
        return (features * weights).sum(axis=-1), nothing

    @cached_property
    def outcomes(self) -> dict[str, np.ndarray]:
        """The columns of each decision's outcome, and then of each declared ending."""
        log, frame = self.log, self.log.states.to_frame(index=False).add_prefix("next_")
        frame = frame.reindex(np.append(log.next_state, log.endings))
        frame["terminated"] = np.append(log.terminated, np.ones(len(log.endings), bool))
        return {name: frame[name].to_numpy() for name in frame if name not in self.columns}

    def _formula(self, formula: Formula, arrival: np.ndarray) -> tuple[PerPair, np.ndarray]:
        formula.check(self.columns | self.outcomes)
        pair, outcome = np.zeros(self.legal.shape), frozenset(self.outcomes)
        known = np.append(has_outcome(self.log), np.ones(len(self.log.endings), bool))
        for part in map(formula.part, summands(formula.tree, outcome)):
            if not part.names & outcome:
                pair += self.table(part, "")
                continue
            if not part.names <= outcome:
                formula.refuse(
                    "write it as a sum whose terms use the outcome alone, or not at all."
                )
            values = np.where(known, part.unchecked(self.outcomes, unknown=True), 0)
            if not np.isfinite(values).all():
                formula.refuse(
                    "it is not finite at some outcome, or needs a final state that the log does "
                    "not name. Use where(condition, a, b) there, as in where(terminated, 0, ...)."
                )
            arrival = arrival + values
        return pair, arrival


def formula_of(reward: Any) -> str:
    """A reward's formula, or "" if it has none."""
    if isinstance(reward, Linear) and all(isinstance(f, str) for f in reward.features.values()):
        terms = zip(reward.weights, reward.features.values(), strict=True)
        return " + ".join(f"{weight!r}*({form}\n)" for weight, form in terms)
    return reward if isinstance(reward, str) else ""


class LinearInputs(NamedTuple):
    """The model's log joins `logs`, the expert's first. `features` are as the user gave them."""

    logs: list[Log]
    pairs: LegalPairs
    features: Features
    model: LinearModel

    def reward(self, name: Any, reward: Any) -> tuple[RangedReward, float]:
        """The reward less a constant, if that changes no shortfall, and the constant's return."""
        model, legal = self.model, self.model.legal
        pair, arrival = self.pairs.reward(reward, f"reward {name!r}", self.features)
        endless = not (model.log.terminated.any() or len(model.log.endings))
        least, size = pair[legal].min() if endless else 0, abs(pair).max()
        pair = np.where(legal & (abs(pair - least) > _ROUNDING * size), pair - least, 0)
        text = formula_of(reward)
        staged = _uses_stage([text]) if text else np.ndim(reward) == 2
        return RangedReward(model, pair, arrival, staged), least * model.steps


def read_inputs(
    sources: dict[str, Any], features: Any, actions: Any, legal: Any, horizon: Any, discount: float
) -> LinearInputs:
    counts = [source.action_count for source in sources.values() if isinstance(source, Rollouts)]
    count = max(filter(None, counts), default=None)
    count = count if actions is None else whole_number(actions, "actions")
    features = read_features(features, count)
    count = features.table.shape[1] if isinstance(features, FeatureTable) else count
    logs, shape = _read_logs(sources, count, horizon)
    log = concatenate(*logs)
    if horizon and not callable(features) and not _uses_stage([*features, legal]):
        log = _at_every_stage(log, horizon)
    nodes = nodes_of(log, horizon)
    every = len(nodes.state), len(log.actions)
    what = f"A linear model of {every[0]:,} states and {every[1]:,} actions"
    check_memory(2000.0 * np.prod(every), what, "Cut continuous actions with bins=, or log fewer.")
    pairs = LegalPairs(log, nodes, shape, horizon, np.ones(every, bool))
    pairs = pairs if legal is None else _checked(pairs.restricted(legal), logs)
    given = pairs.features(features)
    used = given if callable(features) else for_each_action(given, every[1])
    check_memory(40.0 * used.size, what, "Give fewer features, or fewer episodes.")
    weight = np.concatenate([outcome_weights(part, has_outcome(part)) for part in logs])
    weight = np.resize(weight, len(log))
    used = whitened(with_constant(used), pairs.legal)
    model = LinearModel(log, nodes, used, pairs.legal, weight, horizon, discount, _RIDGE)
    return LinearInputs(logs, pairs, given, model)


def _uses_stage(forms: list[Any]) -> bool:
    formulas = [Formula(form, "formula") for form in forms if isinstance(form, str)]
    return any("stage" in formula.names for formula in formulas)


def _at_every_stage(log: Log, horizon: int) -> Log:
    """The log, and then copies of it at other stages. A long log needs fewer of them."""
    copies = int(np.clip(_MOST_COPIES // len(log), 1, horizon))
    copy, row = np.divmod(np.arange(copies * len(log)), len(log))
    return replace(take(log, row), stage=(log.stage[row] + copy * horizon // copies) % horizon)


def _read_logs(
    sources: dict[str, Any], actions: int | None, horizon: int | None
) -> tuple[list[Log], tuple[int, ...]]:
    """The decisions within the horizon under common labels, and the shape of a state."""
    if actions is None and not any(isinstance(source, Log) for source in sources.values()):
        raise InputError("Say how many actions there are, with actions=.")
    logs, shapes = zip(*(read_episodes(one, name) for name, one in sources.items()), strict=True)
    if np.prod(shapes[0]) != np.prod(shapes[-1]):
        raise InputError(
            f"The expert's states have shape {shapes[0]}, and those of behavior {shapes[-1]}. "
            "Give both as the environment does."
        )
    check_start(logs[0], horizon)
    check_origin(logs[-1], horizon)
    logs = tuple(_numbered(replace(log, declared_states=False), actions) for log in logs)
    within = [take(log, log.stage < (horizon or np.inf)) for log in unite(*logs)]
    expert = within[0]
    last = expert.stage == expert.stage.max()
    if horizon and expert.stage.max() + 1 < horizon and not expert.terminated[last].all():
        raise InputError(
            f"{expert.source}: no episode goes beyond {expert.stage.max() + 1} decisions, so the "
            "rest of the return is unknown. Lower the horizon, give a discount and no horizon, or "
            "mark the episodes as terminated."
        )
    return within, max(shapes, key=len)


def _numbered(log: Log, count: int | None) -> Log:
    if count is None:
        return log
    actions = pd.RangeIndex(count, name=log.actions.names[0])
    flat = log.actions.nlevels == 1
    number = positions(log.actions, actions) if flat else np.full(len(log.actions), UNKNOWN)
    if (wrong := number[log.action] == UNKNOWN).any():
        raise InputError(
            f"{log.source} plays action {label(log.actions, log.action[wrong.argmax()])!r}, but "
            f"the actions must be numbered 0 to {count - 1}. Renumber them."
        )
    return replace(log, actions=actions, action=number[log.action])


def _checked(pairs: LegalPairs, logs: list[Log]) -> LegalPairs:
    nodes, mend = pairs.nodes, "Mend the row, or widen legal=."
    forbidden = ~pairs.legal[nodes.here, pairs.log.action]
    if forbidden.any():
        raise InputError(f"{_first_place(logs, forbidden)}: legal forbids its action. {mend}")
    stuck = np.append(~pairs.legal.any(axis=1), False)[nodes.following]
    if stuck.any():
        raise InputError(
            f"{_first_place(logs, stuck)}: legal forbids every action in its next state. {mend}"
        )
    return pairs


def _first_place(logs: list[Log], wrong: Bool[np.ndarray, " decision"]) -> str:
    """`wrong` is over the logs end to end, and over any copies of them at other stages."""
    at = wrong.argmax() % sum(map(len, logs))
    return place(logs[0], at) if at < len(logs[0]) else place(logs[1], at - len(logs[0]))
