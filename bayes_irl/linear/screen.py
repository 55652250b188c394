"""The classification phase in a linear MDP: CATY's estimate, and a posterior beside it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl.exploration.linear import bonus_width, plan_linear, stages_of
from bayes_irl.intervals.rules import UNSEEN, Span, guard_stride
from bayes_irl.linear.features import FeatureMap, Paid, feature_map, pay
from bayes_irl.linear.posterior import (
    RIDGE,
    Drawn,
    LinearPosterior,
    bootstrap_weights,
    floors,
)
from bayes_irl.linear.rollouts import Rollouts, read_rollouts
from bayes_irl.mdp.planner import BEST
from bayes_irl.results.assembly import assemble
from bayes_irl.results.checks import Check
from bayes_irl.results.result import Result
from bayes_irl.results.settings import Settings
from bayes_irl.results.verdicts import Shortfalls, vacuous
from bayes_irl.rewards.batch import check_names
from bayes_irl.rewards.objectives import in_units

_BATCH = 50  # draws at a time, so that memory does not grow with their number
_ROUNDING = 1e-8
_ASSUMED = "This takes the dynamics to be linear in the features. No certificate applies."
_BEATEN = (
    "The expert earns more than the best policy of the linear model, so the features do not "
    "describe the dynamics, or the two logs come from different worlds."
)


def screen_linear(
    expert: Any,
    rewards: Mapping[str, Any],
    *,
    features: Any,
    behavior: Any,
    horizon: int,
    threshold: float,
    suboptimality: tuple[float, float] = (0, 0),
    scale: str = "absolute",
    bonus_scale: float = 0.0,
    actions: int | None = None,
    delta: float = 0.05,
    draws: int = 1000,
    seed: int = 0,
) -> Result:
    """`screen` for a linear MDP, whose states may be continuous.

    `behavior` comes from `explore_linear`, and `features` is as there. `expert` is a log, or a
    list of episodes (states, actions) or (states, actions, terminated), each of which ends or
    reaches the horizon. `behavior` may take those forms too, with `actions` as their number.
    A reward is a weight for each feature, a row of weights for each stage, or a function of
    (states, actions). CATY's estimate of J* is a plug-in unless `bonus_scale` is above 0; at 1 it
    is the paper's upper bound. The other options are `screen`'s.
    """
    settings = Settings(
        threshold=threshold,
        horizon=whole_number(horizon, "horizon"),
        suboptimality=suboptimality,
        scale=scale,
        delta=delta,
        draws=draws,
        seed=seed,
    )
    bonus_scale, horizon = number(bonus_scale, "bonus_scale"), int(horizon)
    check_names(rewards)
    shown = read_rollouts(expert, horizon, "expert")
    explored = read_rollouts(behavior, horizon, "behavior")
    count = explored.action_count if actions is None else whole_number(actions, "actions")
    phi = feature_map(features, count)
    _check_episodes(shown, explored, phi.actions)

    stages = stages_of(explored, phi, RIDGE)
    paid = [pay(rewards, h, s.states, s.features * s.unit) for h, s in enumerate(stages)]
    returns, offered = _expert_returns(shown, rewards, phi)
    bounds = _bounds([*paid, *offered], shown.terminated.any() or explored.terminated.any())
    width = bonus_scale * bonus_width(len(stages[0].unit), horizon, len(explored), delta / 2)
    caty = plan_linear(stages_of(explored, phi), paid, bounds, width)[0]
    about = {"expert": repr(shown), "behavior": repr(explored), "rewards": {}}
    about["model"] = f"Bayesian linear model of {len(stages[0].unit)} features"
    names = pd.Index(list(rewards), name="reward", tupleize_cols=False)
    model = LinearPosterior(stages, paid, bounds, horizon)
    return _result(names, model, returns, caty, settings, about)


def _check_episodes(expert: Rollouts, behavior: Rollouts, actions: int) -> None:
    if expert.cut_off.any():
        first = expert.cut_off.argmax()
        raise InputError(
            f"expert, episode {first}: it stops after {expert.length[first]} decisions, so its "
            "return is unknown. Mark it as terminated, drop it, or lower the horizon."
        )
    longest = behavior.length.max()
    if behavior.cut_off.any() and longest < behavior.horizon:
        raise InputError(
            f"behavior is cut off after {longest} decisions. Lower the horizon to that."
        )
    if np.count_nonzero(behavior.length > behavior.cut_off) < 2:
        raise InputError("behavior needs at least two episodes. Explore for longer.")
    if expert.states.shape[2:] != behavior.states.shape[2:]:
        raise InputError(
            f"The expert's states have shape {expert.states.shape[2:]}, and those of behavior "
            f"{behavior.states.shape[2:]}. Give both as the environment does."
        )
    for name, played in (("expert", expert), ("behavior", behavior)):
        if played.actions.max() >= actions:
            raise InputError(
                f"{name} plays action {played.actions.max()}, but the actions are numbered 0 to "
                f"{actions - 1}. Renumber them."
            )


def _expert_returns(
    expert: Rollouts, rewards: Mapping[str, Any], phi: FeatureMap
) -> tuple[Float[np.ndarray, "episode reward"], list[Paid]]:
    """Each episode's return, and what all the actions would have paid along the way."""
    returns, offered = np.zeros((len(expert), len(rewards))), []
    for stage in range(expert.length.max()):
        alive = expert.length > stage
        states = expert.states[alive, stage]
        offered.append(pay(rewards, stage, states, phi(states)))
        returns[alive] += offered[-1][np.arange(len(states)), expert.actions[alive, stage]]
    return returns, offered


def _bounds(paid: list[Paid], endings: np.bool_) -> Float[np.ndarray, "2 reward"]:
    """The least and the most that a step pays in the states met. After an ending it pays 0."""
    every = np.concatenate([*paid, np.zeros_like(paid[0][: int(endings)])])
    return np.array([every.min(axis=(0, 1)), every.max(axis=(0, 1))])


def _batched(draw: Callable[[], Drawn], draws: int) -> Drawn:
    return np.concatenate([draw() for _ in range(0, draws, _BATCH)])[:draws]


def _result(
    names: pd.Index,
    model: LinearPosterior,
    returns: Float[np.ndarray, "episode reward"],
    caty: Float[np.ndarray, " reward"],
    settings: Settings,
    about: dict[str, Any],
) -> Result:
    rng, stride = np.random.default_rng(settings.seed), guard_stride(settings.draws, settings.tail)
    witnesses, (least, most) = model.witnesses(rng), model.horizon * model.bounds
    optimal = _batched(lambda: model.draw(_BATCH, rng), settings.draws)
    expert = _batched(
        lambda: bootstrap_weights(len(returns), _BATCH, rng).T @ returns, len(optimal)
    )
    guarded = expert[::stride]
    floor = _batched(lambda: floors(witnesses, _BATCH, rng), len(guarded))
    ceiling = _batched(lambda: model.draw_guarded(_BATCH, BEST, rng), len(guarded))
    unseen = rng.beta(UNSEEN, len(returns), (len(guarded), 1))  # a share of the expert's episodes

    def lead(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        tie = abs(ours - theirs) <= _ROUNDING * np.maximum(abs(least), abs(most))
        return np.where(tie, 0, ours - theirs)

    plug_in = plan_linear(model.stages, model.paid, model.bounds)[0]
    unit = np.maximum(lead(plug_in, model.uniform_return()), 0)

    def shortfall(gap: np.ndarray) -> np.ndarray:
        gap = np.maximum(gap, 0)
        return in_units(gap, unit) if settings.scale == "relative" else gap

    highest = lead(ceiling, guarded + unseen * (least - guarded))
    drawn, estimate = shortfall(lead(optimal, expert)), shortfall(lead(caty, returns.mean(axis=0)))
    found = Shortfalls(
        drawn=drawn,
        cases=Span(drawn, drawn),
        guard=Span(shortfall(lead(floor, guarded + unseen * (most - guarded))), shortfall(highest)),
        caty=Span(estimate, estimate),
        certified_least=vacuous(len(names)),
        certified_most=vacuous(len(names)),
    )
    return assemble(
        names,
        found,
        settings,
        unit=unit,
        trivial=(unit == 0) & (highest == 0).all(axis=0),
        optimal_return=optimal,
        expert_return=expert,
        about=about,
        remarks=[(_ASSUMED, True)],
        checks=_check_optimum(highest),
    )


def _check_optimum(highest: Drawn) -> list[Check]:
    """No expert beats the optimum, so a shortfall that is negative in every draw is a misfit."""
    return [
        Check(reward, "linear model", top >= 0, top, 0.0, np.inf, "" if top >= 0 else _BEATEN)
        for reward, top in enumerate(highest.max(axis=0).tolist())
    ]
