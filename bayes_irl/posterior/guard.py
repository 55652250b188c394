"""The guarded interval for the shortfall. It is calibrated by simulation, and is no theorem.

The plain posterior is overconfident in two ways, and docs/method.md says how each is met here.
A maximum over noisy dynamics is too high, so the floor comes from *witnesses*: policies planned on
one half of the episodes and judged on the other. And the log has not shown everything, so
Beta-drawn shares of decisions and of outcomes go to the extreme.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from bayes_irl.evidence import Evidence
from bayes_irl.logs.counts import first_rows
from bayes_irl.logs.log import Log, concatenate, take
from bayes_irl.mdp.planner import BEST, OPTIMAL, WORST, Strategy, optimal_policy
from bayes_irl.mdp.task import Task
from bayes_irl.posterior.dynamics import Dynamics, Recorded
from bayes_irl.posterior.model import Draw, Fitted, Stream, generator
from bayes_irl.posterior.policy import DirichletPolicy
from bayes_irl.posterior.valuer import Valuer
from bayes_irl.problem import Problem

UNSEEN = 0.25
"""The weight, in observations, of a decision or an outcome that the log has not shown."""

_STRETCH = 1.15  # of the floors about their median: the two halves' errors are not independent

PerReward = Float[np.ndarray, " reward"]
PerDraw = Float[np.ndarray, "draw reward"]


class Witness(NamedTuple):
    """A policy for each reward, and the dynamics that judge it (None for the draw's own)."""

    policy: Strategy
    judge: Dynamics | None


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
    optimum: Task, fitted: Fitted, evidence: Evidence, refit: Callable[[Log], Dynamics], seed: int
) -> tuple[Witness, ...]:
    if fitted.dynamics.visits is None:
        return (Witness(optimal_policy(optimum, fitted.dynamics.mean), None),)
    one, other = map(refit, halves(evidence, seed))

    def witness(planned: Dynamics, judge: Dynamics) -> Witness:
        assert planned.visits is not None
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


@dataclass(frozen=True, eq=False)
class Guard:
    """`uncovered` is None unless the default model's dynamics are to be doubted.

    `decisions` is None unless its policy is.
    """

    problem: Problem
    optimum: Task
    fitted: Fitted
    witnesses: tuple[Witness, ...]
    uncovered: Bool[np.ndarray, "#stage state action"] | None
    decisions: DirichletPolicy | None
    planned: Strategy | None  # the best-case optimum of the mean model

    def draw(
        self, world: Draw, highest: PerReward, value: Valuer, seed: int, index: int
    ) -> dict[str, PerReward]:
        """One draw of what `limits` needs. `highest` is the world's best-case optimum."""
        rng = generator(seed, Stream.GUARD, index)
        expert = Strategy(policy=world.policy)
        if self.decisions is not None:
            made = self.decisions.counts.sum(axis=1)
            free = _unseen_share(made, UNSEEN, rng) + (made == 0)
            expert = Strategy(policy=self.decisions.draw(index, rng), free=free[None])
        floors = [
            self._floor(number, world, expert, value, index, rng)
            for number in range(len(self.witnesses))
        ]
        ceiling = self._ceiling(world, replace(expert, free_to=WORST), highest, value, rng)
        hindsight = np.zeros_like(highest)
        if self.planned is not None:
            fixed = value("planned", self.optimum, world.kernel, world.start, self.planned)
            hindsight = self.problem.shortfall(highest, fixed, unknown=0)
        return {"floor": np.mean(floors, axis=0), "ceiling": ceiling, "hindsight": hindsight}

    def _ceiling(
        self,
        world: Draw,
        expert: Strategy,
        highest: PerReward,
        value: Valuer,
        rng: np.random.Generator,
    ) -> PerReward:
        task, place = self.problem.task, (world.kernel, world.start)
        ceiling = self.problem.shortfall(highest, value("poor expert", task, *place, expert))
        visits = self.fitted.dynamics.visits
        if self.uncovered is None or visits is None:
            return ceiling
        share = _unseen_share(visits, UNSEEN, rng) + self.uncovered
        optimal = value("lucky optimum", self.optimum, *place, Strategy(share=share))
        lucky = value("poor lucky expert", task, *place, expert.sending(share, BEST))
        return np.maximum(ceiling, self.problem.shortfall(optimal, lucky))

    def _floor(
        self,
        number: int,
        world: Draw,
        expert: Strategy,
        value: Valuer,
        index: int,
        rng: np.random.Generator,
    ) -> PerReward:
        """How much one witness beats the expert by. It may be negative."""
        witness, judge = self.witnesses[number]
        kernel = world.kernel if judge is None else judge.layout.kernel(judge.draw(index, rng))

        def lead(name: str, ours: Strategy, theirs: Strategy) -> PerReward:
            task, place = self.problem.task, (kernel, world.start)
            return self.problem.lead(
                value(f"{name} witness {number}", task, *place, ours),
                value(f"{name} expert {number}", task, *place, theirs),
            )

        if self.uncovered is None or judge is None or judge.visits is None:
            return lead("plain", witness, expert)
        share = _unseen_share(judge.visits, UNSEEN / 2, rng)
        return np.minimum(
            lead("plain", witness.sending(self.uncovered, WORST), expert),
            lead("lucky", witness.sending(share, BEST), expert.sending(share, BEST)),
        )


def limits(guard: Guard, drawn: dict[str, PerDraw]) -> tuple[PerDraw, PerDraw]:
    """Floors and ceilings for the shortfall, whose quantiles make the interval.

    The optimum picks lucky rows twice: those of the log, and those of the draw. The typical gain
    from planning afresh in a draw measures the second and estimates the first, as in a bootstrap.
    """
    floor, hindsight = drawn["floor"], 2 * np.median(drawn["hindsight"], axis=0)
    middle = np.median(floor, axis=0)
    below = np.subtract(middle, floor, where=floor < middle, out=np.zeros_like(floor))
    if len(guard.witnesses) > 1:
        floor = floor - (_STRETCH - 1) * np.where(np.isfinite(below), below, 0)
    ceiling = drawn["ceiling"] - np.where(np.isfinite(hindsight), hindsight, 0)
    return np.maximum(floor, 0), np.maximum(ceiling, 0)


def make_guard(
    problem: Problem, optimum: Task, fitted: Fitted, witnesses: tuple[Witness, ...], *, bound: bool
) -> Guard:
    """`bound` says that what the log has not shown may be anything in the support."""
    visits, policy = fitted.dynamics.visits, fitted.policy
    uncovered, planned = visits == 0 if bound and visits is not None else None, None
    if uncovered is not None:
        hopeful = OPTIMAL.sending(uncovered, BEST)
        planned = optimal_policy(optimum, fitted.dynamics.mean, hopeful).sending(uncovered, BEST)
    return Guard(
        problem,
        optimum,
        fitted,
        witnesses,
        uncovered=uncovered,
        planned=planned,
        decisions=policy.from_counts_alone()
        if bound and not isinstance(policy, Recorded)
        else None,
    )
