"""What a reader should know about a screen: its inputs in words, and the notes on its verdicts."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from bayes_irl.caty import certificate
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.results.settings import describe_model
from bayes_irl.screening.frequentist import PlugIn, hidden_by_rounding
from bayes_irl.screening.guard import Guard
from bayes_irl.screening.inputs import Inputs
from bayes_irl.screening.scale import Scale

Remark = tuple[str, Bool[np.ndarray, " reward"] | bool]
"""A sentence, and the rewards that it is about."""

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


def about(evidence: Evidence, model: Any, rewards: Mapping[str, Any]) -> dict[str, Any]:
    logs = {
        role: f"{log.source}: {len(log):,} decisions in {len(log.episodes):,} episodes, "
        f"of which {log.terminated.sum():,} end the process"
        for role, log in zip(("expert", "behavior"), evidence.logs, strict=False)
    }
    formulas = {str(name): str(form) for name, form in rewards.items() if isinstance(form, str)}
    legal = f"{evidence.playable.sum():,} state-action pairs can be played"
    return logs | {"legal": legal, "model": describe_model(model), "rewards": formulas}


def on_logs(logs: tuple[Log, ...], guard: Guard, all_ended: bool) -> Iterator[Remark]:
    yield from ((note, True) for log in logs for note in log.notes)
    horizon = guard.task.horizon
    if late := np.count_nonzero(logs[0].stage >= (horizon or np.inf)):
        yield (
            f"{late:,} of the expert's decisions lie beyond the horizon, and are not judged.",
            True,
        )
    if guard.expert is not None and guard.unreached.any() and not all_ended:
        yield _UNREACHED.format(guard.unreached.argmax(), horizon), True


def on_rules(
    evidence: Evidence, caty: PlugIn, visits: Float[np.ndarray, "state action"]
) -> Iterator[Remark]:
    """`visits` is the expert's occupancy on the mean model."""
    if evidence.branches is not None:
        logged, reached = (own.decided(1).sum() for own in (caty.inputs.evidence, evidence))
        yield _BEYOND_LOGS.format(logged, reached), logged < reached
        share = 1 - visits[np.unique(evidence.expert.state)].sum() / visits.sum()
        yield _UNLOGGED_VISITS.format(share), share >= _NOTABLE_SHARE


def on_rewards(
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
    if not problem.task.noise.smooth:
        yield _FITTED, caty.returns.fitted
    untried = caty.empirical.uncovered & caty.inputs.evidence.playable
    if settings.uncovered == "forbid" and untried.any():
        yield _FORBIDDEN, True


def on_certificate(
    inputs: Inputs, caty: PlugIn, steady: Bool[np.ndarray, " reward"]
) -> Iterator[Remark]:
    evidence, task = inputs.evidence, inputs.problem.task
    if not certificate.applies(task):
        why = "without a horizon or a discount" if task.undiscounted else "to the entropy objective"
        yield _UNCERTIFIED.format(why), True
        return
    yield _NOT_STEADY, ~steady & caty.returns.fitted & (task.horizon is None)
    untried = (caty.empirical.uncovered & evidence.playable).any()
    yield (
        _NO_ENDING,
        untried and not len(evidence.space.endings) and inputs.settings.uncovered != "forbid",
    )
