"""The guarded interval for the shortfall. It is calibrated by simulation, and is no theorem.

The plain posterior is overconfident in two ways, and docs/method.md says how each is met here.
A maximum over noisy dynamics is too high, so the floor comes from *witnesses*: policies planned on
one half of the episodes and judged on the other. And the log has not shown everything, so
Beta-drawn shares of decisions, outcomes and starts go to the extreme.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bayes_irl.data.counts import first_rows
from bayes_irl.data.log import Log, concatenate, take
from bayes_irl.dp.kernel import Kernel
from bayes_irl.dp.task import Task
from bayes_irl.intervals.valuer import Valuer
from bayes_irl.mdp.evidence import Evidence
from bayes_irl.mdp.layout import kernel_of
from bayes_irl.mdp.planner import BEST, OPTIMAL, WORST, Strategy, optimal_policy
from bayes_irl.posterior.model import Draw, Fitted, Stream, generator
from bayes_irl.posterior.policy import DirichletPolicy
from bayes_irl.posterior.transitions import Recorded, TransitionPosterior
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.rewards.task import restricted

UNSEEN = 0.25
"""The weight, in observations, of a decision or an outcome that the log has not shown."""

_STRETCH = 1.15  # of the floors about their median: the two halves' errors are not independent

PerReward = Float[np.ndarray, " reward"]
Values = Float[np.ndarray, "state reward"]
PerDraw = Float[np.ndarray, "draw reward"]


class Witness(NamedTuple):
    """A policy for each reward, and the dynamics that judge it (None for the draw's own)."""

    policy: Strategy
    judge: TransitionPosterior | None


def halves(evidence: Evidence, seed: int) -> tuple[Log, Log]:
    """Each log's episodes, dealt in two. A single episode deals each pair's visits instead."""
    rng = generator(seed, Stream.HALVES)
    sides = []
    for log in evidence.logs:
        first = first_rows(log)
        if len(first) > 1:
            side = np.repeat(rng.permutation(len(first)), np.diff(first, append=len(log)))
        else:
            side = np.argsort(np.lexsort((rng.random(len(log)), log.action, log.state)))
        sides.append([take(log, side % 2 == half) for half in (0, 1)])
    one, other = (reduce(concatenate, logs) for logs in zip(*sides, strict=True))
    return one, other


def find_witnesses(
    optimum: Task,
    fitted: Fitted,
    evidence: Evidence,
    refit: Callable[[Log], TransitionPosterior],
    seed: int,
) -> tuple[Witness, ...]:
    if fitted.transitions.visits is None:
        return (Witness(optimal_policy(optimum, fitted.transitions.mean), None),)
    one, other = map(refit, halves(evidence, seed))

    def witness(planned: TransitionPosterior, judge: TransitionPosterior) -> Witness:
        assert planned.visits is not None
        if optimum.horizon is None:  # a worst outcome could trap it forever, so it keeps away
            covered = restricted(optimum, planned.visits > 0)
            return Witness(optimal_policy(covered, planned.mean), judge)
        wary = OPTIMAL.sending(planned.visits == 0, WORST)
        return Witness(optimal_policy(optimum, planned.mean, wary), judge)

    return witness(one, other), witness(other, one)


def _unseen_share(
    seen: Int[np.ndarray, "*cell"], weight: float, rng: np.random.Generator
) -> Float[np.ndarray, "*cell"]:
    """Beta(weight, seen) where anything was seen, and 0 elsewhere."""
    share = np.zeros(seen.shape)
    share[seen > 0] = rng.beta(weight, seen[seen > 0])
    return share


class _Race(NamedTuple):
    """Compares two policies from a start of which a `stray` share may be anywhere."""

    problem: RewardProblem
    start: Float[np.ndarray, " state"]
    stray: float
    value: Valuer

    def values(self, name: str, task: Task, kernel: Kernel, strategy: Strategy) -> Values:
        self.value(name, task, kernel, self.start, strategy)
        return self.value.found[name][0]

    def _returns(self, ours: Values, theirs: Values, to: float) -> list[PerReward]:
        gap = np.where(self.problem.space.goes_on[:, None], to * (ours - theirs), -np.inf)
        extreme = gap.argmax(axis=0), np.arange(gap.shape[1])
        return [(1 - self.stray) * self.start @ v + self.stray * v[extreme] for v in (ours, theirs)]

    def least(self, witness: Values, expert: Values) -> PerReward:
        return self.problem.lead(*self._returns(witness, expert, WORST))

    def most(self, optimal: Values, expert: Values) -> PerReward:
        return self.problem.shortfall(*self._returns(optimal, expert, BEST))


@dataclass(frozen=True, eq=False)
class Guard:
    """`uncovered` is None unless the default model's dynamics are to be doubted.

    `decisions` is None unless its policy is, and `episodes` unless its start is.
    """

    problem: RewardProblem
    optimum: Task
    fitted: Fitted
    witnesses: tuple[Witness, ...]
    uncovered: Bool[np.ndarray, "#stage state action"] | None
    decisions: DirichletPolicy | None
    unreached: Bool[np.ndarray, " #stage"]  # the stages at which the expert may do anything
    episodes: int | None

    def draw(
        self, world: Draw, highest: Values, value: Valuer, seed: int, index: int
    ) -> dict[str, PerReward]:
        """A floor and a ceiling for the shortfall. `highest` is the world's best-case optimum."""
        rng = generator(seed, Stream.GUARD, index)
        expert = Strategy(policy=world.policy)
        if self.decisions is not None:
            made = self.decisions.counts.sum(axis=1)
            free = _unseen_share(made, UNSEEN, rng) + (made == 0)
            free = np.maximum(free, self.unreached[:, None])
            expert = Strategy(policy=self.decisions.draw(index, rng), free=free)
        stray = 0.0 if self.episodes is None else rng.beta(UNSEEN, self.episodes)
        race = _Race(self.problem, world.start, stray, value)
        floors = [
            self._floor(number, world, expert, race, index, rng)
            for number in range(len(self.witnesses))
        ]
        ceiling = self._ceiling(world, replace(expert, free_to=WORST), highest, race, rng)
        return {"floor": np.mean(floors, axis=0), "ceiling": ceiling}

    def _ceiling(
        self, world: Draw, expert: Strategy, highest: Values, race: _Race, rng: np.random.Generator
    ) -> PerReward:
        task, kernel, visits = self.problem.task, world.kernel, self.fitted.transitions.visits
        ceiling = race.most(highest, race.values("poor expert", task, kernel, expert))
        if self.uncovered is None or visits is None:
            return ceiling
        share = _unseen_share(visits, UNSEEN, rng) + self.uncovered
        optimal = race.values("lucky optimum", self.optimum, kernel, Strategy(share=share))
        lucky = race.values("poor lucky expert", task, kernel, expert.sending(share, BEST))
        return np.maximum(ceiling, race.most(optimal, lucky))

    def _floor(
        self,
        number: int,
        world: Draw,
        expert: Strategy,
        race: _Race,
        index: int,
        rng: np.random.Generator,
    ) -> PerReward:
        """How much one witness beats the expert by. It may be negative."""
        witness, judge = self.witnesses[number]
        kernel = world.kernel if judge is None else kernel_of(judge.layout, judge.draw(index, rng))

        def lead(name: str, ours: Strategy, theirs: Strategy) -> PerReward:
            return race.least(
                race.values(f"{name} witness {number}", self.problem.task, kernel, ours),
                race.values(f"{name} expert {number}", self.problem.task, kernel, theirs),
            )

        if self.uncovered is None or judge is None or judge.visits is None:
            return lead("plain", witness, expert)
        endless = self.optimum.horizon is None
        wary = witness if endless else witness.sending(self.uncovered, WORST)
        share = _unseen_share(judge.visits, UNSEEN / 2, rng)
        return np.minimum(
            lead("plain", wary, expert),
            lead("lucky", witness.sending(share, BEST), expert.sending(share, BEST)),
        )

    def stretched(self, floor: PerDraw) -> PerDraw:
        """The floors, allowing for the dependence between the two halves' errors."""
        if len(self.witnesses) == 1:
            return floor
        middle = np.median(floor, axis=0)
        below = np.subtract(middle, floor, where=floor < middle, out=np.zeros_like(floor))
        return floor - (_STRETCH - 1) * np.where(np.isfinite(below), below, 0)


def make_guard(
    problem: RewardProblem,
    optimum: Task,
    fitted: Fitted,
    witnesses: tuple[Witness, ...],
    *,
    bound: bool,
    stages: int | None,
) -> Guard:
    """`bound` says that what the log has not shown may be anything in the support.

    The expert's policy is known for the first `stages` at most; None if it is one for all stages.
    """
    visits, policy, start = fitted.transitions.visits, fitted.policy, fitted.start
    unreached = np.arange(problem.task.horizon or 1) >= (stages or np.inf)
    doubted = bound and not isinstance(policy, Recorded)
    return Guard(
        problem,
        optimum,
        fitted,
        witnesses,
        uncovered=visits == 0 if bound and visits is not None else None,
        decisions=policy.from_counts_alone() if doubted else None,  # type: ignore[union-attr]
        unreached=unreached if unreached.any() else unreached[:1],
        episodes=int(start.counts.sum()) if bound and not isinstance(start, Recorded) else None,
    )
