"""What a reader is told beside a verdict: where the expert loses, and the notes.

The losses are the terms of the performance difference lemma, on the posterior-mean model:
J* - J^expert is the sum, over the expert's discounted visits to (s, a), of V*(s) - Q*(s, a).
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float, Int
from scipy.special import xlogy

from bayes_irl.caty import certificate
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Draw
from bayes_irl.planning.host import (
    BEST,
    OPTIMAL,
    Strategy,
    look_ahead,
    plan,
    state_occupancy,
)
from bayes_irl.planning.task import Task
from bayes_irl.rewards.problem import in_units
from bayes_irl.screening.exact import Scale
from bayes_irl.screening.frequentist import PlugIn, hidden_by_rounding
from bayes_irl.screening.guard import Guard
from bayes_irl.screening.inputs import Inputs
from bayes_irl.screening.shortfalls import Findings, Groundwork, is_steady

PerPair = Float[np.ndarray, "state action reward"]

Remark = tuple[str, Bool[np.ndarray, " reward"] | bool]
"""A sentence, and the rewards that it is about."""

_LATE = "{:,} of the expert's decisions lie beyond the horizon, and are not judged."
_FITTED = "Episodes are cut off, so CATY takes the expert's return from the fitted model."
_FORBIDDEN = (
    "With uncovered set to forbid, the expert is compared only with policies that keep to logged "
    "actions. An action that was never tried might do better still."
)
_ONLY_UNSHOWN = (
    "This reward is earned only in {}, which the logs never show. They cannot say how much the "
    "expert misses there, so the estimate is the worst case. {}."
)
_UNSHOWN = (
    "This reward has a prize in {}, which the logs never show, so C may be far above the "
    "estimate. {}."
)
_UNDECLARED = "If there is such a state, declare it in states= or endings="
_NO_ENDING = (
    "The logs show no ending, so the bounds and the certificate assume that untried actions do not "
    "end the process either. If one can, declare the state with endings=."
)
_NOT_STEADY = (
    "The episodes may come from different policies, so the certificate lets a cut-off episode go "
    "on in any way. Longer episodes or a horizon would narrow it."
)
_UNREACHED = (
    "The expert's log reaches only {:,} of the {:,} stages, so the interval lets the expert do "
    "anything after them. If it acts alike at every stage, set policy_by_stage to false."
)
_BEYOND_LOGS = (
    "CATY and the certificate do not use the rules. They take the {:,} states of the logs to be "
    "all that there are, and the rules reach {:,}."
)
_UNLOGGED_VISITS = (
    "By the rules, {:.0%} of the expert's decisions fall in states where the log shows none. "
    "The bounds allow any action there, so more episodes would narrow them."
)
_NOTABLE_SHARE = 0.01
_COARSE = (
    "This reward's values are so large beside the threshold that rounding blurs C, and upper "
    "allows for that: remove any offset, and use legal in place of a huge penalty."
)
_NO_UNIT = (
    "Random play ties with the best policy on the mean model, so there is no unit to measure C "
    "in: use the absolute scale."
)
_NOISY = (
    "A threshold separates a noisy expert's rewards poorly. birl.rank compares them by likelihood, "
    "under the same model of noise."
)
_UNCERTIFIED = "No certificate applies {}, so the certified bounds are [0, inf]."


def explanation_group(ground: Groundwork) -> xr.Dataset:
    optimum, uncovered, mean = ground.job.guard.optimum, ground.job.uncovered, ground.fitted.mean
    problem, witness, scale = ground.inputs.problem, ground.witness.policy, ground.scale
    values = plan(optimum, mean.kernel, every_stage=True)
    gain = None if uncovered is None else _gains(optimum, mean, uncovered)  # needs the most memory
    loss, visits, best = _losses(problem.task, optimum, mean, values)

    def scaled(amount: PerPair) -> PerPair:
        if problem.objective == "ratio":
            amount = in_units(amount, mean.start @ values[0])
        return np.where(scale.unit == 0, amount, scale.of(amount))

    actions = witness.actions if witness.policy is None else witness.policy.argmax(axis=2)
    axes = ("state", "action", "reward")
    return xr.Dataset(
        {
            "loss": (axes, scaled(loss)),
            "visits": (axes[:2], visits),
            "best_action": (("state", "reward"), best),
            "gain": (axes, np.zeros(loss.shape) if gain is None else scaled(gain)),
            "witness": (("stage", "state", "reward"), actions.astype(np.int32)),
        }
    )


def _losses(
    task: Task, optimum: Task, mean: Draw, values: Float[np.ndarray, "#stage state reward"]
) -> tuple[PerPair, Float[np.ndarray, "state action"], Int[np.ndarray, "state reward"]]:
    """Each pair's loss and discounted visits, and the action that would have lost least."""
    visits = np.zeros(mean.policy.shape[1:])
    loss, regret = np.zeros((2, *visits.shape, len(task.size)))
    occupancy = state_occupancy(task, mean.kernel, Strategy(policy=mean.policy), mean.start)
    for stage, mass in enumerate(occupancy):
        policy = mean.policy[min(stage, len(mean.policy) - 1), ..., None]
        value = look_ahead(task, mean.kernel, values, stage=stage).action_values
        behind = np.where(np.isinf(value), 0, values[stage][:, None] - value)
        behind[abs(behind) <= 1e-12 * (task.size + abs(values[stage]))[:, None]] = 0
        loss += mass[:, None] * (policy * behind + task.noise.temperature * xlogy(policy, policy))
        regret += mass[:, None] * behind
        visits += mass * policy[..., 0]
    allowed = optimum.allowed.max(axis=0).T[..., None]
    return loss, visits, np.where(allowed, regret, np.inf).argmin(axis=1).astype(np.int32)


def _gains(task: Task, mean: Draw, uncovered: Float[np.ndarray, "#stage state action"]) -> PerPair:
    """What the best-case optimum expects of each uncovered pair, beyond the model's guess."""
    gain = np.zeros((*uncovered.shape[1:], len(task.size)))
    hopeful = OPTIMAL.sending(uncovered, BEST)
    values = plan(task, mean.kernel, hopeful, every_stage=True)
    for stage, mass in enumerate(state_occupancy(task, mean.kernel, hopeful, mean.start)):
        hoped, guessed = (
            look_ahead(task, mean.kernel, values, strategy, stage).action_values
            for strategy in (hopeful, OPTIMAL.sending(0 * uncovered, BEST))
        )
        chosen = hoped.argmax(axis=1)[:, None] == np.arange(gain.shape[1])[:, None]
        gain += mass[:, None] * np.subtract(hoped, guessed, where=chosen, out=np.zeros(gain.shape))
    return gain


def about(evidence: Evidence, model: Any, rewards: Mapping[str, Any]) -> dict[str, Any]:
    logs = {
        role: f"{log.source}: {len(log):,} decisions in {len(log.episodes):,} episodes, "
        f"of which {log.terminated.sum():,} end the process"
        for role, log in zip(("expert", "behavior"), evidence.logs, strict=False)
    }
    formulas = {str(name): str(form) for name, form in rewards.items() if isinstance(form, str)}
    legal = f"{evidence.playable.sum():,} state-action pairs can be played"
    return logs | {"legal": legal, "model": repr(model), "rewards": formulas}


def remarks(found: Findings, visits: Float[np.ndarray, "state action"]) -> list[Remark]:
    """`visits` is the expert's occupancy on the mean model."""
    inputs, caty, evidence = found.inputs, found.caty, found.inputs.evidence
    return [
        *_on_logs(evidence.logs, found.job.guard, bool(caty.empirical.episodes.ended.all())),
        *_on_rewards(inputs, caty, found.scale, found.trivial),
        *_on_rules(evidence, caty, visits),
        *_on_certificate(caty, is_steady(inputs, found.mixing)),
    ]


def _on_logs(logs: tuple[Log, ...], guard: Guard, all_ended: bool) -> Iterator[Remark]:
    yield from ((note, True) for log in logs for note in log.notes)
    horizon = guard.task.horizon
    if late := np.count_nonzero(logs[0].stage >= (horizon or np.inf)):
        yield _LATE.format(late), True
    if guard.expert is not None and guard.unreached.any() and not all_ended:
        yield _UNREACHED.format(guard.unreached.argmax(), horizon), True


def _on_rules(
    evidence: Evidence, caty: PlugIn, visits: Float[np.ndarray, "state action"]
) -> Iterator[Remark]:
    if evidence.branches is not None:
        logged, reached = (own.decided(1).sum() for own in (caty.inputs.evidence, evidence))
        yield _BEYOND_LOGS.format(logged, reached), logged < reached
        share = 1 - visits[np.unique(evidence.expert.state)].sum() / visits.sum()
        yield _UNLOGGED_VISITS.format(share), share >= _NOTABLE_SHARE


def _on_rewards(
    inputs: Inputs, caty: PlugIn, scale: Scale, trivial: Bool[np.ndarray, " reward"]
) -> Iterator[Remark]:
    _, problem, _, settings = inputs
    for reward, (where, prize, alone) in problem.unshown.items():
        mend = _UNDECLARED if prize == np.inf else "Log the way there, or give a model"
        sentence = (_ONLY_UNSHOWN if alone else _UNSHOWN).format(where, mend)
        yield sentence, np.arange(len(trivial)) == reward
    yield _COARSE, hidden_by_rounding(inputs, caty) > 0
    yield _NO_UNIT, (scale.unit == 0) & ~trivial & scale.relative
    yield _NOISY, problem.task.noise.smooth and len(trivial) > 1
    if not problem.task.noise.smooth and not problem.myopic:
        yield _FITTED, caty.returns.fitted
    untried = caty.empirical.uncovered & caty.inputs.evidence.playable
    if settings.uncovered == "forbid" and untried.any():
        yield _FORBIDDEN, True


def _on_certificate(caty: PlugIn, steady: Bool[np.ndarray, " reward"]) -> Iterator[Remark]:
    evidence, problem, _, settings = caty.inputs
    task = problem.task
    if not certificate.applies(task):
        why = "without a horizon or a discount" if task.undiscounted else "to the entropy objective"
        yield _UNCERTIFIED.format(why), True
        return
    if task.horizon is None and not problem.myopic:
        yield _NOT_STEADY, ~steady & caty.returns.fitted
    untried = (caty.empirical.uncovered & evidence.playable).any()
    if untried and not len(evidence.space.endings) and settings.uncovered != "forbid":
        yield _NO_ENDING, problem.needs_dynamics
