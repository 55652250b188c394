"""The guard on a table of states: in one draw, a floor and a ceiling for the shortfall.

`uncertainty.intervals` says what the guard is for. Each end is a *race* between two policies in the
same dynamics:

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

from bayes_irl._util.compiled import AnyArray
from bayes_irl.data.counts import count_decisions
from bayes_irl.dynamics.dirichlet.policy import DirichletPolicy
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Fitted, Keyed, with_stages
from bayes_irl.planning.host import BEST, OPTIMAL, WORST, Strategy, policy_return
from bayes_irl.planning.noise import NoNoise
from bayes_irl.planning.task import Task
from bayes_irl.rewards.problem import RewardProblem
from bayes_irl.screening.solver import Series, SeriesValues, joined
from bayes_irl.uncertainty.intervals import PerDraw, PerReward, Span, unseen_share, unseen_weight
from bayes_irl.uncertainty.rows import Recorded

_CAUTION = 1.25  # times the witness's optimism, which is itself an estimate

Race = Float[AnyArray, "2 reward"]  # the returns of a policy and of the expert


class Unseen(NamedTuple):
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
    seen: Unseen
    weight: Unseen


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
    seen = Unseen(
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


def mean_shares(guard: Guard) -> Unseen:
    return jax.tree.map(lambda seen, weight: weight / (weight + seen), guard.seen, guard.weight)


def draw_shares(guard: Guard, policy: Any, key: Any) -> tuple[Unseen, Any]:
    """The unseen shares, and the expert's policy for the rest: `policy`, if that is trusted."""
    sites, shares = Keyed(key), guard.seen
    if jax.tree.leaves(shares):
        shares = unseen_share(next(sites.keys), guard.seen, guard.weight)
    return shares, policy if guard.expert is None else with_stages(guard.expert.program(sites))


def line_up(guard: Guard, uncovered: Any, shares: Unseen, policy: Any) -> list[Series]:
    """A draw's solves, in NumPy or in JAX. Each series ends with the lucky ones, if there are any.

    The optima come first: the drawn one, and unless `uncovered` is None, the lowest and the
    highest. Then come the witnesses, and last the experts, in pairs of a good and a poor one.
    """
    # Built from the one task, so that JAX knows that they share their rewards.
    tasks = replace(guard.task, allowed=guard.optimum.allowed), guard.task, guard.task
    every = zip(tasks, _strategies(guard, uncovered, shares, policy), strict=True)
    return joined([[(task, strategy) for strategy in series] for task, series in every])


def _strategies(guard: Guard, uncovered: Any, shares: Unseen, policy: Any) -> list[list[Strategy]]:
    expert = Strategy(policy=policy, free_to=BEST)
    if shares.decisions is not None:
        free = shares.decisions[None] + guard.unreached[:, None] * (1 - shares.decisions[None])
        expert = replace(expert, free=free)
    if guard.uncovered is None:
        return [[OPTIMAL], [guard.witness], [expert, replace(expert, free_to=WORST)]]

    none, covered = 0 * guard.uncovered, shares.outcomes * (1 - guard.uncovered)
    optima = [OPTIMAL.sending(none, BEST)]
    if uncovered is not None:
        optima += [OPTIMAL.sending(uncovered, to) for to in (WORST, BEST)]
    optima.append(OPTIMAL.sending(shares.outcomes, BEST))
    # With no horizon, the witness keeps away from uncovered pairs.
    wary = none if guard.task.horizon is None else guard.uncovered
    witnesses = [guard.witness.sending(wary, WORST), guard.witness.sending(covered, BEST)]
    poor = replace(expert, free_to=WORST)
    pairs = (expert, none), (poor, none), (expert, covered), (poor, shares.outcomes)
    return [optima, witnesses, [own.sending(share, BEST) for own, share in pairs]]


class Races(NamedTuple):
    """The races for the floor and for the ceiling."""

    floor: list[Race]
    ceiling: list[Race]


def run_races(guard: Guard, values: SeriesValues, start: AnyArray, shares: Unseen) -> Races:
    """`values` are those of all the solves of `line_up`."""
    stray = 0.0 if shares.starts is None else shares.starts

    def race(ours: Array, theirs: Array, to: float) -> Race:
        """Returns from a start of which a `stray` share goes where the lead is most, or least."""
        both = jnp.stack([ours, theirs])
        lead = jnp.where(guard.goes_on[:, None], to * (ours - theirs), -jnp.inf)
        extreme = jnp.take_along_axis(both, lead.argmax(axis=0)[None, None], axis=1)[:, 0]
        return (1 - stray) * (start @ both) + stray * extreme

    def races(ours: SeriesValues, theirs: SeriesValues, to: float) -> list[Race]:
        return list(jax.vmap(race, (0, 0, None))(ours, theirs, to))

    each = 1 if shares.outcomes is None else 2
    highest, witnesses, experts = jnp.split(values[-4 * each :], [each, 2 * each])
    return Races(races(witnesses, experts[::2], WORST), races(highest, experts[1::2], BEST))


def likely_luck(optimism: PerReward, races: Races, optimal: PerDraw) -> PerReward:
    """How much of the optimum on the mean model is luck: half of the witness's optimism.

    The mean model errs high and cross-validation errs low. A fold also loses a sure way that was
    logged only once, which is no luck: luck needs rivals. So the limit is set by how far the
    `optimal` return in the guarded draws lies above the witness's. Among equal actions under
    normal noise, that regret is √2 - 1 times the luck.
    """
    regret = np.maximum(np.median(optimal - races.floor[0][:, 0], axis=0), 0)
    return np.minimum(optimism / 2, regret / (np.sqrt(2) - 1))


def guard_ends(problem: RewardProblem, races: Races, optimism: PerReward, shifts: Span) -> Span:
    """The floor, which may be negative, and the ceiling, from races over (draw, 2, reward).

    `shifts` are added to the expert's return, for each end.
    """
    luck = _CAUTION * optimism
    floors = [problem.lead(r[:, 0] - luck, r[:, 1] + shifts.least) for r in races.floor]
    ceilings = [problem.shortfall(r[:, 0], r[:, 1] + shifts.most) for r in races.ceiling]
    return Span(np.min(floors, axis=0), np.max(ceilings, axis=0))


def entropy_bias(evidence: Evidence, task: Task, fitted: Fitted) -> float:
    """The return that a drawn policy loses by its understated entropy, to take off the floor.

    A heuristic: see docs/rewards.md. Entropy is concave, so noise lowers it. With m decisions among
    K actions, the frequencies lose about (K - 1) / 2m nats (Miller and Madow's correction), and a
    posterior draw loses as much again. Left alone, that would put `lower` above 0 for a
    soft-optimal expert's own reward in nearly every log.

    With a horizon, each stage counts apart even under a pooled policy: a soft-optimal expert minds
    the stage, and a dependence too faint for the log to show costs about as much as noise does.
    """
    if not task.noise.smooth or isinstance(fitted.policy, Recorded):
        return 0.0
    made = count_decisions(evidence.expert, task.horizon, by_stage=task.horizon is not None)
    choices, mean = evidence.legal.sum(axis=1), fitted.mean
    nats = np.minimum((choices - 1) / np.maximum(made.sum(axis=2), 1), np.log(choices))
    lost = replace(
        task,
        pair=np.repeat(nats[:, None, :, None], len(task.group), axis=1),
        arrival=np.zeros((1, *task.arrival.shape[1:3], 1)),
        size=np.ones(1),
        noise=NoNoise(),
    )
    return task.noise.temperature * float(
        policy_return(lost, mean.kernel, mean.policy, mean.start)[0]
    )
