"""What a reader should know about a screen: its inputs in words, and the notes on its verdicts."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool

from bayes_irl.caty import certificate
from bayes_irl.caty.estimates import Estimates
from bayes_irl.data.log import Log
from bayes_irl.intervals.guard import Guard
from bayes_irl.mdp.evidence import Evidence
from bayes_irl.results.settings import Settings, describe_model
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.screening.scale import Scale

Remark = tuple[str, Bool[np.ndarray, " reward"] | bool]
"""A sentence, and the rewards that it is about."""

_FITTED = "Episodes are cut off, so CATY takes the expert's return from the fitted model."
_FITTED_ENTROPY = "No episode shows entropy, so CATY takes the expert's return from its counts."
_UNREACHED = (
    "The expert's log reaches {:,} of the {:,} stages, and it may do anything after them: if it "
    "does not mind the stage, set policy_by_stage to false."
)
_COARSE = (
    "This reward's values are so large beside the threshold that rounding may hide part of C: "
    "remove any offset, and use legal in place of a huge penalty."
)
_NO_UNIT = (
    "Random play ties with the best policy on the mean model, so there is no unit to measure C "
    "in: use the absolute scale."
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


def on_rewards(
    problem: RewardProblem,
    caty: Estimates,
    scale: Scale,
    trivial: Bool[np.ndarray, " reward"],
    settings: Settings,
) -> Iterator[Remark]:
    lost = problem.rounding(caty.expert) * ((scale.unit > 0) | (not scale.relative))
    coarse = scale.of(lost) > 0.01 * (settings.threshold or np.inf)
    yield _COARSE, coarse & (settings.objective != "ratio")
    yield _NO_UNIT, (scale.unit == 0) & ~trivial & scale.relative
    plain = problem.task.temperature is None
    yield _FITTED if plain else _FITTED_ENTROPY, caty.fitted
    why = "without a horizon or a discount" if plain else "to the entropy objective"
    yield _UNCERTIFIED.format(why), not certificate.applies(problem.task)
