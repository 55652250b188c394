"""The guard on a table of states: in one draw, a floor and a ceiling for the shortfall.

`rules` says what the guard is for. Each end is a *race* between two policies in the same dynamics:

    ceiling: the optimum, against an expert whose unseen decisions go to the worst action;
    floor:   a witness, against an expert whose unseen decisions go to the best action.

Each race is run again with unseen shares of the outcomes sent to the best one, for both policies.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from bayes_irl._util.compiled import AnyArray, compiled
from bayes_irl.dynamics.dirichlet.policy import DirichletPolicy
from bayes_irl.dynamics.joint import Draw, Fitted, Keyed, with_stages
from bayes_irl.planning.host import BEST, OPTIMAL, WORST, Strategy
from bayes_irl.planning.task import Task
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.screening.solver import Solver, Values
from bayes_irl.screening.witness import Witness
from bayes_irl.uncertainty.intervals import PerDraw, PerReward, Span, unseen_share, unseen_weight
from bayes_irl.uncertainty.rows import Recorded

_CAUTION = 1.25  # times the witness's optimism, which is itself an estimate

Race = Float[AnyArray, "2 reward"]  # the returns of a policy and of the expert


class Doubts(NamedTuple):
    """A number for each thing that has an unseen share; None for a part that is trusted."""

    decisions: Float[Any, " state"] | None
    starts: Float[Any, ""] | None
    outcomes: Float[Any, "#stage state action"] | None


class Guard(NamedTuple):
    """All that the races need, as a pytree."""

    task: Task
    optimum: Task  # the same, perhaps with fewer actions allowed
    goes_on: Bool[np.ndarray, " state"]
    witness: Strategy
    expert: DirichletPolicy | None  # None if the draw's policy is trusted
    unreached: Bool[np.ndarray, " #stage"]  # the stages at which the expert may do anything
    uncovered: Float[np.ndarray, "#stage state action"] | None  # 1 or 0; None unless doubted
    seen: Doubts
    weight: Doubts


def make_guard(
    problem: RewardProblem,
    optimum: Task,
    fitted: Fitted,
    witness: Strategy,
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
    seen = Doubts(
        decisions=None if expert is None else expert.counts.sum(axis=1),
        starts=start.concentration.sum() if bound and not isinstance(start, Recorded) else None,
        outcomes=visits,
    )
    unreached = np.arange(problem.task.horizon or 1) >= (stages or np.inf)
    return Guard(
        task=problem.task,
        optimum=optimum,
        goes_on=problem.space.goes_on,
        witness=witness,
        expert=expert,
        unreached=unreached if unreached.any() else unreached[:1],
        uncovered=None if visits is None else 1.0 * (visits == 0),
        seen=seen,
        weight=jax.tree.map(unseen_weight, seen),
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


@compiled
def _covered(share: Array, uncovered: Array) -> Float[Array, "#stage state action"]:
    return share * (1 - uncovered)


class Races(NamedTuple):
    """The races for the floor and for the ceiling."""

    floor: list[Race]
    ceiling: list[Race]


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

    def played(name: str, strategy: Strategy, like: Values | None = None) -> Values:
        return solve(name, guard.task, draw.kernel, strategy, like)

    # With no horizon, the witness keeps away from uncovered pairs.
    wary = None if guard.task.horizon is None else guard.uncovered
    witness, good = played("witness", guard.witness.sending(wary, WORST)), played("expert", expert)
    poor = played("poor expert", replace(expert, free_to=WORST), good)
    races = Races([_race(witness, good, *place, WORST)], [_race(highest, poor, *place, BEST)])
    if shares.outcomes is not None:
        share = _covered(shares.outcomes, guard.uncovered)
        witness = played("lucky witness", guard.witness.sending(share, BEST), witness)
        good = played("lucky expert", expert.sending(share, BEST), good)
        races.floor.append(_race(witness, good, *place, WORST))
        hopeful = OPTIMAL.sending(shares.outcomes, BEST)
        highest = solve("lucky", guard.optimum, draw.kernel, hopeful, highest)
        theirs = replace(expert.sending(shares.outcomes, BEST), free_to=WORST)
        races.ceiling.append(
            _race(highest, played("poor lucky expert", theirs, good), *place, BEST)
        )
    return races


def likely_luck(witness: Witness, races: Races, optimal: PerDraw) -> PerReward:
    """How much of the optimum on the mean model is luck: half of the witness's optimism.

    The mean model errs high and cross-validation errs low. A fold also loses a sure way that was
    logged only once, which is no luck: luck needs rivals. So the limit is set by how far the
    `optimal` return in the guarded draws lies above the witness's. Among equal actions under
    normal noise, that regret is √2 - 1 times the luck.
    """
    regret = np.maximum(np.median(optimal - races.floor[0][:, 0], axis=0), 0)
    return np.minimum(witness.optimism / 2, regret / (np.sqrt(2) - 1))


def guard_ends(problem: RewardProblem, races: Races, witness: Witness, shifts: Span) -> Span:
    """The floor, which may be negative, and the ceiling, from races over (draw, 2, reward).

    `shifts` are added to the expert's return, for each end.
    """
    luck = _CAUTION * witness.optimism
    floors = [problem.lead(r[:, 0] - luck, r[:, 1] + shifts.least) for r in races.floor]
    ceilings = [problem.shortfall(r[:, 0], r[:, 1] + shifts.most) for r in races.ceiling]
    return Span(np.min(floors, axis=0), np.max(ceilings, axis=0))
