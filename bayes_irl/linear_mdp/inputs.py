"""From `screen_linear`'s logs, features and rewards to a linear model."""

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_irl._util.arguments import whole_number
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.formula import Formula
from bayes_irl.data.labels import positions, unite
from bayes_irl.data.log import UNKNOWN, Log, concatenate, has_outcome, place, take
from bayes_irl.dynamics.evidence import label
from bayes_irl.linear_mdp.expert import outcome_weights
from bayes_irl.linear_mdp.functions import FeatureTable, Pairs, formula_of, read_features
from bayes_irl.linear_mdp.planner import Features, LinearModel, nodes_of, with_constant
from bayes_irl.linear_mdp.ranges import RangedReward
from bayes_irl.linear_mdp.rollouts import Rollouts, read_episodes

_RIDGE = 1e-3  # keeps the regressions defined; the guard, and not the ridge, doubts thin data
_MOST_COPIES = 50_000  # decisions
_ROUNDING = 1e-12
_MOST_COLUMNS = 12  # of the state, that the richer features use


class LinearInputs(NamedTuple):
    """The model's log joins `logs`, the expert's first. `features` are as the user gave them."""

    logs: list[Log]
    pairs: Pairs
    features: Features
    model: LinearModel

    def reward(self, name: Any, reward: Any) -> tuple[RangedReward, float]:
        """The reward less a constant, if that changes no shortfall, and the constant's return."""
        model, legal = self.model, self.model.legal
        pair, arrival = self.pairs.reward(reward, f"reward {name!r}", self.features)
        endless = not (model.log.terminated.any() or len(model.log.endings))
        least, size = pair[legal].min() * endless, abs(pair).max()
        pair = np.where(legal & (abs(pair - least) > _ROUNDING * size), pair - least, 0)
        text = formula_of(reward)
        staged = "stage" in Formula(text, "").names if text else np.ndim(reward) == 2
        steps = 1 / (1 - model.discount) if model.horizon is None else _steps(model)
        return RangedReward(model, pair, arrival, staged), least * steps

    def richer(self) -> LinearModel:
        """The model, with a parabola in each state column's rank for each action as well."""
        model = self.model
        states = model.log.states[model.nodes.state].to_frame(index=False).iloc[:, :_MOST_COLUMNS]
        rank = states.rank(pct=True).fillna(0).to_numpy(float)[:, None]
        more = _for_each_action(np.concatenate([rank, rank**2], axis=-1), model.legal.shape[1])
        return replace(model, features=_whitened([model.features, more], model.legal))


def _steps(model: LinearModel) -> float:
    return (model.discount ** np.arange(model.horizon or 0)).sum()


def read_inputs(
    sources: dict[str, Any], features: Any, actions: Any, legal: Any, horizon: Any, discount: float
) -> LinearInputs:
    counts = [source.action_count for source in sources.values() if isinstance(source, Rollouts)]
    count = max(filter(None, counts), default=None)
    count = count if actions is None else whole_number(actions, "actions")
    features = read_features(features, count)
    count = features.table.shape[1] if isinstance(features, FeatureTable) else count
    logs, shape = _read_logs(sources, count, horizon)
    log = reduce(concatenate, logs)
    formulas = [] if callable(features) else [*features, *[legal] * isinstance(legal, str)]
    if horizon and formulas and not any("stage" in Formula(f, "formula").names for f in formulas):
        log = _at_every_stage(log, horizon)
    nodes = nodes_of(log, horizon)
    every = len(nodes.state), len(log.actions)
    what = f"A linear model of {every[0]:,} states and {every[1]:,} actions"
    check_memory(2000.0 * np.prod(every), what, "Cut continuous actions with bins=, or log fewer.")
    pairs = Pairs(log, nodes, shape, horizon, np.ones(every, bool))
    pairs = pairs if legal is None else _checked(pairs.restricted(legal), logs)
    given = pairs.features(features)
    used = given if callable(features) else _for_each_action(given, every[1])
    check_memory(40.0 * used.size, what, "Give fewer features, or fewer episodes.")
    weight = np.concatenate([outcome_weights(part, has_outcome(part)) for part in logs])
    weight = np.resize(weight, len(log))
    whitened = _whitened([with_constant(used)], pairs.legal)
    model = LinearModel(log, nodes, whitened, pairs.legal, weight, horizon, discount, _RIDGE)
    return LinearInputs(logs, pairs, given, model)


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


def _checked(pairs: Pairs, logs: list[Log]) -> Pairs:
    log, nodes = pairs.log, pairs.nodes
    stuck = np.append(~pairs.legal.any(axis=1), False)[nodes.following]
    forbidden = ~pairs.legal[nodes.here, log.action]
    for wrong, fault in ((forbidden, "its action"), (stuck, "every action in its next state")):
        if wrong.any():
            at = wrong.argmax() % sum(map(len, logs))
            row = place(logs[0], at) if at < len(logs[0]) else place(logs[1], at - len(logs[0]))
            raise InputError(f"{row}: legal forbids {fault}. Mend the row, or widen legal=.")
    return pairs


def _for_each_action(features: Features, actions: int) -> Features:
    """A copy of each feature, and of the constant, for each action."""
    copies = np.eye(actions)[:, :, None] * with_constant(features)[:, :, None]
    return copies.reshape(len(copies), actions, -1)


def _whitened(parts: list[Features], legal: np.ndarray) -> Features:
    """The same span in uncorrelated coordinates, so that units and repeats do not matter.

    The first feature is the constant. The others are centred, lest an offset drown them.
    """
    features = np.concatenate(parts, axis=-1)
    flat = features[legal]
    size = np.maximum(abs(flat).max(axis=0), 1e-300)
    flat[:, 1:] -= flat[:, 1:].mean(axis=0)
    flat /= np.maximum(abs(flat).max(axis=0), 1e-6 * size)
    variance, axes = np.linalg.eigh(flat.T @ flat / len(flat))
    kept = variance > _ROUNDING * variance[-1]
    whitened = np.zeros((*legal.shape, kept.sum()))
    whitened[legal] = flat @ (axes[:, kept] / np.sqrt(variance[kept] * kept.sum()))
    return with_constant(whitened)
