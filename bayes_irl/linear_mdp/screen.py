"""`screen` for a linear MDP: CATY's estimate, and a guarded posterior beside it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl._util.arguments import number
from bayes_irl._util.checks import Check, make_check
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl._util.threads import one_blas_thread
from bayes_irl._util.wording import figure
from bayes_irl.data.formula import Formula
from bayes_irl.data.log import concatenate
from bayes_irl.linear_mdp.features import with_splines
from bayes_irl.linear_mdp.inputs import LinearInputs, formula_of, read_inputs
from bayes_irl.linear_mdp.planner import bonus_width
from bayes_irl.linear_mdp.posterior import Expert, LinearEstimates, LinearPosterior, bootstrap, caty
from bayes_irl.linear_mdp.rollouts import Rollouts
from bayes_irl.results.record import Settings
from bayes_irl.results.result import Result, assemble
from bayes_irl.results.verdicts import Shortfalls, notable
from bayes_irl.rewards.batch import check_names
from bayes_irl.rewards.problem import in_units
from bayes_irl.uncertainty.intervals import Span, high_quantile, low_quantile

_ROUNDING = 1e-8
_DEVIATIONS = 3
_ASSUMED = (
    "This takes the dynamics to be linear in the features and in splines of the state. No "
    "certificate applies."
)
_UNSTABLE = (
    "With these features the values do not settle, so lower and upper are all that the reward's "
    "range allows: use features that are local, such as bins, or give a horizon."
)
_UNMET = (
    "This reward is the same in every state met, so the logs cannot say how much the expert "
    "forgoes elsewhere."
)


def screen_linear(
    expert: Any,
    rewards: Mapping[str, Any],
    *,
    features: Any,
    threshold: float,
    horizon: int | None = None,
    discount: float | None = None,
    behavior: Any = None,
    legal: Any = None,
    suboptimality: tuple[float, float] = (0, 0),
    scale: str = "absolute",
    bonus_scale: float = 0.0,
    actions: int | None = None,
    delta: float = 0.05,
    draws: int = 1000,
    seed: int = 0,
) -> Result:
    """`screen` for states that may be continuous, with dynamics nearly linear in `features`.

    Args:
        expert: A log, or a list of episodes (states, actions) or (states, actions, terminated).
        rewards: Names, and for each a formula, a function of (states, actions), a weight for each
            feature, or a row of weights for each stage.
        features: A list of formulas, each of which is fitted separately for each action; a function
            of an array of states and one of actions, with a row for each pair; or an (S, A, d)
            array.
        threshold: A reward is compatible if its C is at most this.
        horizon: The number of decisions that the expert plans for.
        discount: Its discount. Give this, `horizon` or both.
        behavior: More transitions, in any form of `expert`, or from `explore_linear`.
        legal: The actions that can be played, as a formula or a function like a reward's.
        suboptimality: The least and the greatest shortfall that count as C = 0.
        scale: "relative" measures C so that 0 is optimal and 1 is no better than random play.
        bonus_scale: Above 0, CATY's J* has a bonus. At 1 it is the paper's upper bound.
        actions: Their number, where the episodes come as lists.
        delta: The probability of error allowed at each end of an interval.
        draws: Posterior draws.
        seed: The same seed gives the same result.
    """
    settings = Settings(
        threshold=threshold, horizon=horizon, discount=discount, suboptimality=suboptimality,
        scale=scale, delta=delta, draws=draws, seed=seed,
    )  # fmt: skip
    horizon, discount = settings.horizon, settings.discount or 0
    bonus = number(bonus_scale, "bonus_scale")
    if horizon is None and (discount == 1 or bonus):
        raise InputError("With discount=1 or a bonus_scale, screen_linear needs horizon=. Give it.")
    if isinstance(behavior, Rollouts) and behavior.horizon < (horizon or 0):
        raise InputError(f"behavior was explored with horizon={behavior.horizon}. Use that here.")
    check_names(rewards)
    check_memory(8.0 * settings.draws * (3000 + 30 * len(rewards)), "Drawing", "Lower draws=.")
    sources = {"expert": expert} | ({} if behavior is None else {"behavior": behavior})
    with one_blas_thread():
        inputs = read_inputs(sources, features, actions, legal, horizon, discount)
        if horizon:
            episodes = len(inputs.logs[-1].episodes)
            bonus *= bonus_width(inputs.features.shape[-1], horizon, episodes, delta / 2) / horizon
        return _result(inputs, rewards, settings, bonus)


def _result(inputs: LinearInputs, rewards: Mapping, settings: Settings, bonus: float) -> Result:
    size, log = len(inputs.logs[0]), concatenate(*inputs.logs)
    weights = bootstrap(log, size, settings)
    posterior = LinearPosterior(with_splines(inputs.model), size, weights, settings.seed)
    as_given = Expert(inputs.model, size, weights)
    rows, spans, plain, checks = [], [], [], []
    for position, (name, reward) in enumerate(rewards.items()):
        ranged, offset = inputs.reward(name, reward)
        least, most = ranged.reward.limits[:, 0]
        found = posterior.estimates(ranged)
        found = found._replace(optimal=np.clip(found.optimal, least, most) + offset)
        classical, alone = caty(as_given, ranged.reward, bonus * (most - least))
        slack = _slack(found, settings) + _ROUNDING * (most - least)
        found, returns = _check_returns(position, found, slack)
        checks += [returns, _check_features(position, found, alone, slack, settings.tail)]
        rows.append(found)
        spans.append(most - least)
        plain.append(classical)
    found = LinearEstimates(*(np.stack(part, axis=-1) for part in zip(*rows, strict=True)))
    span = np.array(spans)

    def possible(gap: np.ndarray) -> np.ndarray:
        return np.where(gap > _ROUNDING * span, np.minimum(gap, span), 0)

    def scaled(gap: np.ndarray) -> np.ndarray:
        return in_units(possible(gap), unit) if settings.scale == "relative" else possible(gap)

    unit = possible(found.unit)
    unmet = (span == 0) & [_minds_the_state(reward, inputs) for reward in rewards.values()]
    floor = scaled(np.where(found.stable, found.floor, 0))
    ceiling = np.where(unmet, np.inf, scaled(np.where(found.stable, found.ceiling, span)))
    drawn, point = scaled(found.shortfall), scaled(np.array(plain))
    plug_in = possible(found.plug_in)
    optimism = np.maximum(possible(found.shortfall).mean(axis=0) - plug_in, 0)
    return assemble(
        pd.Index(list(rewards), name="reward", tupleize_cols=False),
        Shortfalls(
            estimate=scaled(plug_in - optimism),
            drawn=drawn, cases=Span(drawn, drawn), guard=Span(floor, ceiling),
            caty=Span(point, point),
        ),
        settings,
        unit=unit,
        trivial=(unit == 0) & (ceiling == 0).all(axis=0),
        optimal_return=found.optimal,
        expert_return=found.optimal - possible(found.shortfall),
        about=_about(inputs, rewards),
        remarks=[(_ASSUMED, True), (_UNSTABLE, ~found.stable), (_UNMET, unmet)],
        checks=checks,
    )  # fmt: skip


def _slack(found: LinearEstimates, settings: Settings) -> float:
    """A difference in the shortfall that is too small to report, in the reward's units."""
    unit = found.unit if settings.scale == "relative" and found.unit > 0 else 1
    return unit * notable(np.median(found.shortfall) / unit, settings)


def _check_features(
    position: int, found: LinearEstimates, plug_in: float, slack: float, tail: float
) -> Check:
    """The shortfall under the features alone, against the interval."""
    low, high = low_quantile(found.floor, tail) - slack, high_quantile(found.ceiling, tail) + slack
    effect = "do not settle" if np.isnan(plug_in) else f"put the shortfall at {figure(plug_in)}"
    fault = (
        f"The features alone {effect}, so CATY's figures, which use them alone, are off: go by "
        "lower and upper, or add features."
    )
    passed = low <= plug_in <= high or not found.stable
    return make_check(position, "features", passed, plug_in, low, high, fault=fault)


def _check_returns(
    position: int, found: LinearEstimates, slack: float
) -> tuple[LinearEstimates, Check]:
    """The expert's logged return, against the model's. If they differ, either may be right."""
    modelled, surplus = found.optimal - found.shortfall, found.surplus.mean()
    error = _DEVIATIONS * np.hypot(found.surplus.std(), modelled.std()) + slack
    passed = abs(surplus) <= error
    if not passed:
        floor, ceiling = found.floor - max(surplus, 0), found.ceiling - min(surplus, 0)
        found = found._replace(floor=floor, ceiling=ceiling)
    fault = (
        f"The expert earned {figure(abs(surplus))} {'more' if surplus > 0 else 'less'} than the "
        "linear model predicts, so the features do not describe the dynamics, or the two logs have "
        "different dynamics. The interval is wider by that much."
    )
    numbers = modelled.mean() + np.array([surplus, -error, error])
    return found, make_check(position, "linear model", passed, *numbers, fault=fault)


def _minds_the_state(reward: Any, inputs: LinearInputs) -> bool:
    if not (text := formula_of(reward)):
        return callable(reward)
    return bool(Formula(text, "").names - {"stage", *inputs.model.log.actions.names})


def _about(inputs: LinearInputs, rewards: Mapping) -> dict[str, Any]:
    logs = {
        role: f"{log.source}: {len(log):,} decisions in {len(log.episodes):,} episodes"
        for role, log in zip(("expert", "behavior"), inputs.logs, strict=False)
    }
    formulas = {str(name): form for name, form in rewards.items() if isinstance(form, str)}
    return logs | {"model": f"linear in {inputs.features.shape[-1]} features", "rewards": formulas}
