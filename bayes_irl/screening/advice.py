"""How many more episodes? Found by extending the logs in worlds drawn from the posterior.

It is a forecast under the model, not a guarantee.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from textwrap import fill
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from bayes_irl._util.errors import InputError
from bayes_irl._util.wording import figure
from bayes_irl.caty.sample_sizes import SampleSize, offline_sample_size
from bayes_irl.data.counts import count_starts, count_transitions
from bayes_irl.data.log import Log, concatenate
from bayes_irl.mdp.known import MDP
from bayes_irl.mdp.planner import BEST, OPTIMAL, WORST, Strategy, plan
from bayes_irl.posterior.model import DirichletModel, Draw, Stream, generator
from bayes_irl.posterior.policy import DirichletStart, dirichlet_policy
from bayes_irl.posterior.predictive import cut_offs, simulate
from bayes_irl.results.verdicts import (
    Span,
    epsilons,
    guarded_interval,
    noncompatibility_span,
    verdicts,
)
from bayes_irl.rewards.returns import episodes
from bayes_irl.screening.analysis import Analysis
from bayes_irl.screening.explanation import pair_frame

_WORLDS, _MAY_FAIL = 5, 1
_MOST_DECISIONS = 2_000_000  # added in a simulation, unless the logs are already near this size
_NEVER = 1e-6  # a pair that is played with a smaller chance than this stays uncovered


@dataclass(frozen=True, eq=False, repr=False)
class Advice:
    """The further episodes that met the goal in at least four of five simulated worlds.

    Both numbers are None if no simulated amount did. `pairs` then lists any uncovered pairs that
    stand in the way. `theorem` is the total that Theorem 6.3 asks for, where it applies.
    """

    expert_episodes: int | None
    behavior_episodes: int | None
    theorem: SampleSize | None
    pairs: pd.DataFrame
    message: str

    def __repr__(self) -> str:
        pairs = [self.pairs.head(10).to_string(float_format=figure)] if len(self.pairs) else []
        return "\n".join([fill(self.message, 80), *pairs])


class Goal(NamedTuple):
    """An `epsilon` for all rewards, or a verdict on the `reward` at this position."""

    epsilon: float | None
    reward: int | None

    def met(self, analysis: Analysis) -> bool:
        found, settings = analysis.uncertified, analysis.settings
        if self.epsilon is not None:
            return epsilons(found, settings)[0] <= self.epsilon
        interval = guarded_interval(found.guard, settings)
        return verdicts(interval, settings.threshold)[self.reward] != "undecided"


class _Futures:
    """The logs as they might grow: one world for the dynamics, and a policy for each log."""

    def __init__(self, analysis: Analysis, grown: str) -> None:
        self.analysis, self.evidence = analysis, analysis.inputs.evidence
        roles = ("expert", "behavior")[: len(self.evidence.logs)]
        self.grows = [grown in (role, "both") for role in roles]
        self.played = [
            episodes(log, self.evidence.space, analysis.problem.task) for log in self.evidence.logs
        ]
        self.worlds = [self._worlds(number) for number in range(_WORLDS)]

    def _worlds(self, number: int) -> list[Draw]:
        settings, behavior = self.analysis.settings, self.evidence.behavior
        world = self.analysis.fitted.draw(settings.seed, number)
        if behavior is None:
            return [world]
        rng = generator(settings.seed, Stream.ADVICE, number)
        policy = dirichlet_policy(
            replace(self.evidence, expert=behavior), settings.horizon, None, None
        )
        start = DirichletStart(count_starts(behavior)).draw(number, rng)
        return [world, world._replace(policy=policy.draw(number, rng), start=start)]

    def added(self, factor: float) -> list[int]:
        """Episodes for each log, `factor` times as many as it has, rounded up to two digits."""
        wanted = [math.ceil(factor * len(log.episodes)) for log in self.evidence.logs]
        step = [10 ** max(len(str(count)) - 2, 0) for count in wanted]
        return [
            -(-n // s) * s * grows for n, s, grows in zip(wanted, step, self.grows, strict=True)
        ]

    def _longer(self, which: int, number: int, count: int) -> Log:
        log, settings = self.evidence.logs[which], self.analysis.settings
        if not count:
            return log
        rng = generator(settings.seed, Stream.ADVICE, _WORLDS * (which + 1) + number)
        lengths = np.maximum(
            rng.choice(cut_offs(self.played[which], settings.horizon, rng), count), 1
        )
        entries, world = self.analysis.fitted.transitions.entries, self.worlds[number][which]
        return concatenate(log, simulate(self.evidence, entries, world, lengths, rng))

    def meets(self, goal: Goal, factor: float) -> bool:
        inputs, failed = self.analysis.inputs, 0
        draws = min(inputs.settings.draws, math.ceil(5 / inputs.settings.tail))
        for number in range(_WORLDS):
            logs = [self._longer(i, number, count) for i, count in enumerate(self.added(factor))]
            behavior = logs[1] if len(logs) > 1 else None
            evidence = replace(self.evidence, expert=logs[0], behavior=behavior)
            future = replace(
                inputs, evidence=evidence, settings=replace(inputs.settings, draws=draws)
            )
            try:
                failed += not goal.met(Analysis(future))
            except InputError:  # in this world the log would show that a value is unbounded
                failed += 1
            if failed > _MAY_FAIL or number + 1 - failed == _WORLDS - _MAY_FAIL:
                break
        return failed <= _MAY_FAIL

    def blocked(self, reward: int) -> bool:
        """Whether the pairs that this logging never tries leave the verdict open by themselves."""
        uncovered = self.analysis.job.uncovered
        if uncovered is None:
            return False
        return sum(self._open(worlds, uncovered)[reward] for worlds in self.worlds) > _MAY_FAIL

    def _open(self, worlds: list[Draw], uncovered: np.ndarray) -> Bool[np.ndarray, " reward"]:
        analysis, world, settings = self.analysis, worlds[0], self.analysis.settings
        for logger, grows in zip(worlds, self.grows, strict=True):
            uncovered = uncovered & ~(grows & (logger.policy > _NEVER).any(axis=0))
        expert = plan(analysis.problem.task, world.kernel, Strategy(policy=world.policy))[0]
        optima = (
            plan(analysis.optimum, world.kernel, OPTIMAL.sending(uncovered, to))[0]
            for to in (WORST, BEST)
        )
        gaps = (analysis.problem.shortfall(world.start @ v, world.start @ expert) for v in optima)
        limit = noncompatibility_span(Span(*map(analysis.in_scale, gaps)), settings)
        return verdicts(limit, settings.threshold) == "undecided"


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


def _theorem(analysis: Analysis, epsilon: float, size: float) -> SampleSize | None:
    """Theorem 6.3's episodes, for rewards of the given size and the rarest logged visit."""
    evidence, settings = analysis.inputs.evidence, analysis.settings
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
        rewards=len(analysis.unit),
    )


def advise(analysis: Analysis, goal: Goal, grown: str, gain: np.ndarray) -> Advice:
    """`gain` is the explanation's, over (state, action, reward)."""
    evidence, settings = analysis.inputs.evidence, analysis.settings
    if not isinstance(analysis.inputs.model, DirichletModel | MDP):
        raise InputError(
            "more_episodes refits the model many times, so it takes no NumPyro program."
        )
    if grown == "behavior" and evidence.behavior is None:
        raise InputError('This screen had no behavior log. Use log="expert".')
    sizes = np.where(analysis.trivial, 0, analysis.in_scale(analysis.problem.task.size))
    if goal.reward is None:
        aim = f"bring epsilon_posterior to {figure(goal.epsilon or 0)}"
        theorem, gain = _theorem(analysis, goal.epsilon or 0, sizes.max()), gain.max(axis=2)
    else:
        aim, gain = f"settle {analysis.problem.names[goal.reward]}", gain[..., goal.reward]
        gap = np.median(analysis.uncertified.drawn[:, goal.reward])
        middle = noncompatibility_span(Span(gap, gap), settings).least
        theorem = _theorem(analysis, abs(middle - settings.threshold), sizes[goal.reward])
    labels = evidence.space.states, evidence.space.actions
    pairs = pair_frame(labels, gain > 0, {"gain": gain}).sort_values("gain", ascending=False)

    def advice(added: list, message: str) -> Advice:
        if theorem is not None and added[0] is not None:
            message += (
                f" Theorem 6.3 asks for {figure(theorem.expert_episodes)} expert and "
                f"{figure(theorem.behavior_episodes)} behavior episodes in all."
            )
        return Advice(
            added[0], added[1], theorem, pairs if added[0] is None else pairs[:0], message
        )

    if goal.met(analysis):
        return advice([0, 0], f"The logs are already enough to {aim}.")
    futures = _Futures(analysis, grown)
    if goal.reward is not None and futures.blocked(goal.reward):
        return advice(
            [None, None],
            f"No amount of the same logging would {aim}: it never tries the pairs on which the "
            "verdict depends. Log those below, or say where they can lead.",
        )
    logged = sum(len(log) * grows for log, grows in zip(evidence.logs, futures.grows, strict=True))
    most = min(max(_MOST_DECISIONS / logged, 1), 1024)
    factor = _least(lambda factor: futures.meets(goal, factor), most)
    added = [*futures.added(factor or most), 0][:2]
    amount = " and ".join(
        f"{count:,} more {role}"
        for role, count in zip(("expert", "behavior"), added, strict=True)
        if count
    )
    if factor is None:
        return advice([None, None], f"Even {amount} episodes would probably not {aim}.")
    return advice(added, f"About {amount} episodes would probably {aim}.")
