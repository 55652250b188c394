"""The guard on a table of states: in one draw, a floor and a ceiling for the shortfall.

`rules` says what the guard is for. Each end is a *race* between two policies in the same dynamics:

    ceiling: the optimum, against an expert whose unseen decisions go to the worst action;
    floor:   a witness, against an expert whose unseen decisions go to the best action.

Each race is run again with unseen shares of the outcomes sent to the best one, for both policies.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from bayes_irl._util.compiled import compiled
from bayes_irl.data.log import Log
from bayes_irl.dp.kernel import Kernel, Layout
from bayes_irl.dp.task import Task
from bayes_irl.intervals.rules import UNSEEN, Span, halves, stretched, unseen_share
from bayes_irl.intervals.solver import Solver, Values
from bayes_irl.mdp.planner import BEST, OPTIMAL, WORST, Strategy, optimal_policy
from bayes_irl.posterior.joint import Draw, Fitted, Keyed, with_stages
from bayes_irl.posterior.policy import DirichletPolicy
from bayes_irl.posterior.rows import Recorded
from bayes_irl.posterior.transitions import TransitionPosterior
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.rewards.task import restricted

Race = Float[Array, "2 reward"]  # the returns of a policy and of the expert


class Witness(NamedTuple):
    """A policy for each reward, and the dynamics that judge it (None for the draw's own)."""

    policy: Strategy
    judge: TransitionPosterior | None


def find_witnesses(
    optimum: Task,
    transitions: TransitionPosterior,
    logs: tuple[Log, ...],
    refit: Callable[[Log], TransitionPosterior],
    seed: int,
) -> tuple[Witness, ...]:
    if transitions.visits is None:
        return (Witness(optimal_policy(optimum, transitions.mean), None),)
    one, other = map(refit, halves(logs, seed))

    def witness(planned: TransitionPosterior, judge: TransitionPosterior) -> Witness:
        assert planned.visits is not None
        if optimum.horizon is None:  # a worst outcome could trap it forever, so it keeps away
            covered = restricted(optimum, planned.visits > 0)
            return Witness(optimal_policy(covered, planned.mean), judge)
        wary = OPTIMAL.sending(1.0 * (planned.visits == 0), WORST)
        return Witness(optimal_policy(optimum, planned.mean, wary), judge)

    return witness(one, other), witness(other, one)


class Doubts(NamedTuple):
    """A number for each thing that has an unseen share; None for a part that is trusted."""

    decisions: Float[Any, " state"] | None
    starts: Float[Any, ""] | None
    outcomes: Float[Any, "#stage state action"] | None
    judges: tuple[Float[Any, "#stage state action"], ...]


class Guard(NamedTuple):
    """All that the races need, as a pytree."""

    task: Task
    optimum: Task  # the same, perhaps with fewer actions allowed
    goes_on: Bool[np.ndarray, " state"]
    witnesses: tuple[Strategy, ...]
    judges: tuple[tuple[Layout, Any], ...]  # and their rows; none if the draw itself judges
    expert: DirichletPolicy | None  # None if the draw's policy is trusted
    unreached: Bool[np.ndarray, " #stage"]  # the stages at which the expert may do anything
    uncovered: Float[np.ndarray, "#stage state action"] | None  # 1 or 0; None unless doubted
    seen: Doubts
    weight: Doubts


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
    policy, start = fitted.policy, fitted.start
    expert = policy.from_counts_alone() if bound and not isinstance(policy, Recorded) else None
    visits = fitted.transitions.visits if bound else None
    judges = [judge for _, judge in witnesses if judge is not None]
    halved: list[Int[Any, "#stage state action"]] = [judge.visits for judge in judges if bound]
    seen = Doubts(
        decisions=None if expert is None else expert.counts.sum(axis=1),
        starts=start.concentration.sum() if bound and not isinstance(start, Recorded) else None,
        outcomes=visits,
        judges=tuple(halved),
    )
    weight = jax.tree.map(lambda _: UNSEEN, seen)
    unreached = np.arange(problem.task.horizon or 1) >= (stages or np.inf)
    return Guard(
        task=problem.task,
        optimum=optimum,
        goes_on=problem.space.goes_on,
        witnesses=tuple(policy for policy, _ in witnesses),
        judges=tuple((judge.layout, judge.padded) for judge in judges),
        expert=expert,
        unreached=unreached if unreached.any() else unreached[:1],
        uncovered=None if visits is None else 1.0 * (visits == 0),
        seen=seen,
        weight=weight._replace(judges=tuple(UNSEEN / 2 * (own > 0) for own in halved)),
    )


@compiled
def _race(ours: Values, theirs: Values, start: Array, stray: Any, goes_on: Array, to: Any) -> Race:
    """Returns from a start of which a `stray` share goes where the lead is most, or least."""
    values = jnp.concatenate([ours, theirs])
    lead = jnp.where(goes_on[:, None], to * (ours[0] - theirs[0]), -jnp.inf)
    extreme = jnp.take_along_axis(values, lead.argmax(axis=0)[None, None], axis=1)[:, 0]
    return (1 - stray) * (start @ values) + stray * extreme


@compiled
def _free(share: Float[Array, " state"], unreached: Bool[Array, " #stage"]) -> Array:
    return jnp.maximum(share, unreached[:, None])


class Races(NamedTuple):
    """The races for the ceiling, and for each witness's floor."""

    ceiling: list[Race]
    floors: list[list[Race]]


def run_races(guard: Guard, draw: Draw, highest: Values, solve: Solver, key: Any) -> Races:
    """`highest` is the draw's best-case optimum. This is pure JAX."""
    sites, shares = Keyed(key), guard.seen
    if jax.tree.leaves(shares):
        shares = unseen_share(next(sites.keys), guard.seen, guard.weight)
    expert = Strategy(policy=draw.policy)
    if guard.expert is not None:
        policy = with_stages(guard.expert.program(sites))
        expert = Strategy(policy=policy, free=_free(shares.decisions, guard.unreached))
    place = draw.start, 0.0 if shares.starts is None else shares.starts, guard.goes_on

    def ceiling(name: str, optimal: Values, theirs: Strategy) -> Race:
        poor = solve(f"poor {name}", guard.task, draw.kernel, replace(theirs, free_to=WORST))
        return _race(optimal, poor, *place, BEST)

    def floor(name: str, kernel: Kernel, ours: Strategy, theirs: Strategy) -> Race:
        witness = solve(f"{name} witness", guard.task, kernel, ours)
        return _race(witness, solve(f"{name} expert", guard.task, kernel, theirs), *place, WORST)

    def floors(number: int, witness: Strategy) -> list[Race]:
        kernel = draw.kernel
        if guard.judges:
            layout, rows = guard.judges[number]
            kernel = layout.kernel(sites.sample("judge", rows))
        if not shares.judges:
            return [floor(f"plain {number}", kernel, witness, expert)]
        wary = witness if guard.task.horizon is None else witness.sending(guard.uncovered, WORST)
        lucky = (player.sending(shares.judges[number], BEST) for player in (witness, expert))
        return [
            floor(f"plain {number}", kernel, wary, expert),
            floor(f"lucky {number}", kernel, *lucky),
        ]

    ceilings = [ceiling("expert", highest, expert)]
    if shares.outcomes is not None:
        lucky = solve("lucky", guard.optimum, draw.kernel, OPTIMAL.sending(shares.outcomes, BEST))
        ceilings.append(ceiling("lucky expert", lucky, expert.sending(shares.outcomes, BEST)))
    return Races(ceilings, [floors(*own) for own in enumerate(guard.witnesses)])


def guard_ends(problem: RewardProblem, races: Races) -> Span:
    """The floor, which may be negative, and the ceiling, from races over (draw, 2, reward)."""
    ceiling = np.max([problem.shortfall(*race.swapaxes(0, 1)) for race in races.ceiling], axis=0)
    leads = [[problem.lead(*race.swapaxes(0, 1)) for race in own] for own in races.floors]
    floor = np.min(leads, axis=1).mean(axis=0)
    return Span(stretched(floor) if len(leads) > 1 else floor, ceiling)
