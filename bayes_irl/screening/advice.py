"""How many more episodes? Found by extending the logs in models drawn from the posterior.

It is a forecast under the model, not a guarantee.
"""

import math
from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import figure
from bayes_irl.caty.sample_sizes import SampleSize, offline_sample_size
from bayes_irl.data.counts import count_transitions
from bayes_irl.data.log import Log, concatenate
from bayes_irl.dynamics.joint import Draw, Fitted
from bayes_irl.planning.host import BEST, OPTIMAL, WORST, plan, policy_return
from bayes_irl.results.followups import Advice, gain_frame
from bayes_irl.results.record import Settings
from bayes_irl.results.verdicts import (
    Shortfalls,
    epsilon_posterior,
    noncompatibility_of,
    noncompatibility_span,
    settled_interval,
    verdicts,
)
from bayes_irl.screening.draws import Job
from bayes_irl.screening.exact import Scale
from bayes_irl.screening.inputs import Inputs, few_draws
from bayes_irl.screening.replicates import LogSimulator
from bayes_irl.screening.shortfalls import Findings, find_shortfalls, lay_groundwork
from bayes_irl.uncertainty.draws import Stream, generator
from bayes_irl.uncertainty.intervals import Span

_FUTURES, _MAY_FAIL = 5, 1
_MOST_DECISIONS = 2_000_000  # added in a simulation, unless the logs are already near this size
_NEVER = 1e-6  # a pair that is played with a smaller probability than this stays uncovered


class Goal(NamedTuple):
    """An `epsilon` for all rewards, or a verdict on the `reward` at this position."""

    epsilon: float | None
    reward: int | None

    def met(self, found: Shortfalls, settings: Settings) -> bool:
        if self.epsilon is not None:
            return (
                epsilon_posterior(found.caty, found.cases, found.guard, settings.delta)
                <= self.epsilon
            )
        interval = settled_interval(found.guard, settings)
        return verdicts(interval, settings.threshold)[self.reward] != "undecided"


def _rounded_up(count: int) -> int:
    """To two significant digits."""
    step = 10 ** max(len(str(count)) - 2, 0)
    return math.ceil(count / step) * step


class _Futures:
    """The logs as they might grow: one model for the dynamics, and a policy for each log."""

    def __init__(self, inputs: Inputs, fitted: Fitted, grown: str) -> None:
        self.inputs, self.evidence = inputs, inputs.evidence
        roles = ("expert", "behavior")[: len(self.evidence.logs)]
        self.grows = [grown in (role, "both") for role in roles]
        self.simulator = LogSimulator(inputs, fitted, "more_episodes")
        self.models = [self.simulator.draw(inputs.settings.seed, n) for n in range(_FUTURES)]

    def added(self, factor: float) -> list[int]:
        """Episodes for each log, `factor` times as many as it has."""
        return [
            _rounded_up(math.ceil(factor * len(log.episodes))) if grows else 0
            for log, grows in zip(self.evidence.logs, self.grows, strict=True)
        ]

    def _longer(self, which: int, number: int, count: int) -> Log:
        log, settings = self.evidence.logs[which], self.inputs.settings
        if not count:
            return log
        rng = generator(settings.seed, Stream.ADVICE, _FUTURES * (which + 1) + number)
        more = self.simulator.simulate(which, self.models[number][which], count, rng)
        return concatenate(log, more)

    def meets(self, goal: Goal, factor: float) -> bool:
        inputs, failed = self.inputs, 0
        for number in range(_FUTURES):
            logs = [self._longer(i, number, count) for i, count in enumerate(self.added(factor))]
            future = inputs.with_logs(logs, draws=few_draws(inputs.settings))
            try:
                found = find_shortfalls(lay_groundwork(future))
                failed += not goal.met(found.shortfalls, future.settings)
            except InputError:  # in this model the log would show that a value is unbounded
                failed += 1
            if failed > _MAY_FAIL or number + 1 - failed == _FUTURES - _MAY_FAIL:
                break
        return failed <= _MAY_FAIL

    def blocked(self, reward: int, job: Job, scale: Scale) -> bool:
        """Whether the pairs that this logging never tries leave the verdict open by themselves."""
        if job.uncovered is None:
            return False
        return sum(self._open(models, job, scale)[reward] for models in self.models) > _MAY_FAIL

    def _open(self, models: list[Draw], job: Job, scale: Scale) -> Bool[np.ndarray, " reward"]:
        problem, settings, model = self.inputs.problem, self.inputs.settings, models[0]
        uncovered: Any = job.uncovered
        for logger, grows in zip(models, self.grows, strict=True):
            if grows:
                uncovered = np.where((logger.policy > _NEVER).any(axis=0), 0.0, uncovered)
        expert = policy_return(problem.task, model.kernel, model.policy, model.start)
        optima = (
            model.start @ plan(job.guard.optimum, model.kernel, OPTIMAL.sending(uncovered, to))[0]
            for to in (WORST, BEST)
        )
        gaps = Span(*(scale.of(problem.shortfall(optimal, expert)) for optimal in optima))
        return verdicts(noncompatibility_span(gaps, settings), settings.threshold) == "undecided"


def _least(enough: Callable[[float], bool], most: float) -> float | None:
    """The least factor that is enough, to within 42%, between 1/4 and `most`."""
    low, high = 0.25, 1.0
    while not enough(high):
        if high >= most:
            return None
        low, high = high, min(4 * high, most)
    while high > 1.5 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _theorem(inputs: Inputs, epsilon: float, size: float) -> SampleSize | None:
    """Theorem 6.3's episodes, for rewards of the given size and the rarest logged visit."""
    evidence, settings = inputs.evidence, inputs.settings
    if (
        settings.horizon is None
        or settings.objective != "return"
        or not 0 < 1e-9 * size < epsilon < np.inf
    ):
        return None
    visits = count_transitions(evidence.logs[-1], evidence.space, settings.horizon).visits
    episodes = len(evidence.logs[-1].episodes)
    return offline_sample_size(
        epsilon=epsilon / size,
        delta=settings.delta,
        horizon=settings.horizon,
        states=len(evidence.space.states),
        actions=len(evidence.space.actions),
        least_visit=visits.min(where=visits > 0, initial=episodes) / episodes,
        rewards=len(inputs.problem.names),
    )


def advise(found: Findings, goal: Goal, grown: str, gain: np.ndarray) -> Advice:
    """`gain` is the explanation's, over (state, action, reward)."""
    evidence, _, _, settings = inputs = found.inputs
    futures = _Futures(inputs, found.fitted, grown)
    if grown == "behavior" and evidence.behavior is None:
        raise InputError('This screen had no behavior log. Use log="expert".')
    sizes = np.where(found.trivial, 0, found.scale.of(inputs.problem.task.size))
    if goal.reward is None:
        aim = f"bring epsilon_posterior to {figure(goal.epsilon or 0)}"
        theorem, gain = _theorem(inputs, goal.epsilon or 0, sizes.max()), gain.max(axis=2)
    else:
        aim, gain = f"settle {inputs.problem.names[goal.reward]}", gain[..., goal.reward]
        gap = np.median(found.shortfalls.drawn[:, goal.reward])
        middle = noncompatibility_of(gap, settings)
        theorem = _theorem(inputs, abs(middle - settings.threshold), sizes[goal.reward])
    pairs = gain_frame((evidence.space.states, evidence.space.actions), gain)

    def enough(expert: int, behavior: int, message: str) -> Advice:
        if theorem is not None:
            message += (
                f" Theorem 6.3 asks for {figure(theorem.expert_episodes)} expert and "
                f"{figure(theorem.behavior_episodes)} behavior episodes in all."
            )
        return Advice(expert, behavior, theorem, pairs[:0], message)

    if goal.met(found.shortfalls, settings):
        return enough(0, 0, f"The logs are already enough to {aim}.")
    if goal.reward is not None and futures.blocked(goal.reward, found.job, found.scale):
        message = (
            f"No amount of the same logging would {aim}: it never tries the pairs on which the "
            "verdict depends. Log those below, or say where they can lead."
        )
        return Advice(None, None, theorem, pairs, message)
    logged = sum(map(len, compress(evidence.logs, futures.grows)))
    most = min(max(_MOST_DECISIONS / logged, 1), 1024)
    factor = _least(lambda factor: futures.meets(goal, factor), most)
    expert, behavior, *_ = *futures.added(factor or most), 0
    counts = {"expert": expert, "behavior": behavior}
    amount = " and ".join(f"{count:,} more {role}" for role, count in counts.items() if count)
    if factor is None:
        message = f"Even {amount} episodes would probably not {aim}."
        return Advice(None, None, theorem, pairs, message)
    return enough(expert, behavior, f"About {amount} episodes would probably {aim}.")
