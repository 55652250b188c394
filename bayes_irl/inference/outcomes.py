"""What an expert's plan leads to, in every draw.

Along a path the mass d_t over the states moves by the policy and the dynamics, and an outcome f
adds up to Σ_t Σ_s d_t(s) Σ_a π(a | s) f(s, a). With no end to t, that sum is one linear solve.
Divided by the sum of 1, it is the mean per decision.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float, Int

from bayes_irl._util.compiled import AnyArray
from bayes_irl._util.errors import InputError
from bayes_irl.choice.agent import Agent, each, expected_rewards, static
from bayes_irl.choice.model import Mixture, log_prob
from bayes_irl.choice.noise import noise_of
from bayes_irl.choice.situations import Situations
from bayes_irl.dynamics.joint import Fitted, Joint
from bayes_irl.inference.analysis import Analysis, padded
from bayes_irl.inference.draws import Resampling
from bayes_irl.inference.paths import Paths, Window, lay_paths
from bayes_irl.inference.problem import ChoiceProblem, Environment
from bayes_irl.planning import linear
from bayes_irl.planning.bellman import Chain, at_stage, forward
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.planner import EXACT, OPTIMAL
from bayes_irl.planning.task import Task, as_play
from bayes_irl.rewards.formulas import KEEP_FINITE
from bayes_irl.rewards.parametric import ParametricTask, check_finite, parametric_task
from bayes_irl.uncertainty.draws import SeedKey, map_draws, seed_key
from bayes_irl.uncertainty.rows import Recorded

_ENDLESS = 1e7  # expected decisions

ByPair = Float[AnyArray, "action state"]


class Cases(NamedTuple):
    """`number` is that of a case's draw of the weights and the dynamics, or -1 for none."""

    people: Mixture
    unit: Float[np.ndarray, "case node"] | None  # of welfare
    number: Int[np.ndarray, " case"]
    tilt: Float[np.ndarray, "case row"]


class Sample(NamedTuple):
    """Cases of one population. The first is the maximum, and `sets` count the draws at the end."""

    cases: Cases
    features: Float[np.ndarray, "#person feature"]
    sets: list[int]
    guess: Any = None  # the values at the maximum


class Backing(NamedTuple):
    """How well some logged counts n cover a plan, whose decisions fall on the pairs in shares d."""

    unseen: Float[AnyArray, ""]  # Σ d / (1 + n): about the chance that a step shows something new
    evidence: Float[AnyArray, ""]  # 1 / Σ d² / (1 + n): about how many of the counts carry d
    astray: Float[AnyArray, ""]  # as `unseen`, by states: about the chance of being in a new one


class Found(NamedTuple):
    """The outcomes in each case, and at the maximum what the log shows of the plan."""

    values: Float[np.ndarray, "case level outcome"]
    levels: pd.Index | None
    transitions: Backing
    decisions: Backing
    notes: list[str]  # of the model of the dynamics


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Side:
    """With welfare, the reward is the last of the `outcomes`. `start` is the model's own."""

    agent: Agent
    guess: Any
    outcomes: ParametricTask
    situations: Situations
    paths: Paths
    features: Float[np.ndarray, "path feature"]
    level: Int[np.ndarray, "step #path #state"]
    kernel: Kernel | None
    joint: Joint | None
    start: Float[np.ndarray, " state"] | None
    transitions: ByPair  # logged ones; infinite where the dynamics are known or do not matter
    decisions: ByPair
    resampling: Resampling | None  # None if no case is a draw
    seed: SeedKey
    levels: int = static()
    endless: bool = static()
    moves: bool = static()  # whether the choices depend on the dynamics


class _Totals(NamedTuple):
    sums: Float[AnyArray, "level outcome"]  # they end with the number of decisions
    episodes: Float[AnyArray, " level"]
    transitions: Backing
    decisions: Backing


class Scenario:
    """The world before or after a change, ready for any values of the parameters."""

    def __init__(
        self,
        analysis: Analysis,
        environment: Environment,
        outcomes: Mapping[str, Any],
        window: Window,
        sample: Sample,
    ) -> None:
        problem, spec, evidence = analysis.problem, environment.spec, environment.evidence
        self.names, self.window, self.progress = spec.names, window, analysis.progress
        forms = {"reward": spec.reward} | {f"outcome {k!r}": x for k, x in outcomes.items()}
        self.payoffs = {what: environment.payoff(x, spec.names, what) for what, x in forms.items()}
        reward, *counted = self.payoffs.values()
        if sample.cases.unit is not None:
            counted.append(reward)
        parts = [payoff.parts for payoff in (reward, *counted)]
        reads = frozenset().union(*(payoff.reads for payoff in self.payoffs.values()))
        seen = environment.observables(evidence.expert, reads)
        seen.check(problem.decisions, parts)
        agent = environment.agent(reward, seen)
        stages = environment.stages(agent, [reward, *counted])
        route, self.levels = lay_paths(problem, seen, window, sample.features, stages)
        self.uses = frozenset(seen.columns).union(*(x.uses for x in self.payoffs.values()))

        moves = agent.outlook is not None or reward.reads_outcomes
        needed = moves or route.moves_on or any(x.reads_outcomes for x in counted)
        fitted = environment.fitted if needed else None
        self.notes = fitted.notes if fitted else []
        chained = route.moves_on and len(evidence.space.next_state) > 1
        own_start = window.start is None and window.over != "log" and not route.paths.enters.any()
        journeys, tables = route.paths.journeys, [payoff.table for payoff in counted]
        leader = journeys.person[np.unique(journeys.path, return_index=True)[1]]
        warm = np.shape(sample.guess) == agent.first_guess.shape
        self.side = _Side(
            agent=agent,
            guess=sample.guess if warm else agent.first_guess,
            outcomes=parametric_task(
                tables, environment.domain, evidence.legal, evidence.support, discount=1.0
            ),
            situations=seen.situations(route.moments, parts),
            paths=route.paths,
            features=sample.features[leader % len(sample.features)],
            level=self.levels.of,
            kernel=fitted.mean.kernel if fitted else None,
            joint=fitted.joint if fitted and sample.sets and not fitted.known else None,
            start=_recorded_start(fitted) if own_start else None,
            transitions=_logged_transitions(fitted if moves or chained else None),
            decisions=_logged_decisions(problem, environment),
            resampling=_resampling(analysis, fitted) if sample.sets else None,
            seed=seed_key(spec.seed),
            levels=1 if self.levels.labels is None else len(self.levels.labels),
            endless=route.endless,
            moves=moves,
        )

    def run(self, cases: Cases) -> Found:
        theta = dict(zip(self.names, cases.people.theta[0, 0], strict=True))
        for what, payoff in self.payoffs.items():
            check_finite(payoff.table, theta, what, KEEP_FINITE)
        found: _Totals = map_draws(
            _totals,
            (self.side, jax.tree.map(padded, cases)),
            range(len(cases.number)),
            progress=self.progress,
            unit="plan",
            effort="least" if self.side.resampling is None else "usual",
        )
        best: _Totals = jax.tree.map(lambda part: part[0], found)
        values = self._measured(found)
        return Found(values, self.levels.labels, best.transitions, best.decisions, self.notes)

    def _measured(self, found: _Totals) -> Float[np.ndarray, "case level outcome"]:
        """Means per decision, or sums per episode. A level that no decision reaches has NaN."""
        sums, decisions = found.sums[..., :-1], found.sums[..., -1:]
        if (
            self.window.over == "episode"
            and decisions[0].sum() > _ENDLESS * found.episodes[0].sum()
        ):
            raise InputError(
                "An episode may never end here, so its sum has no value. Give infer a horizon, or "
                'give over= a number of decisions, or over="long-run" for the mean per decision.'
            )
        if failed := (~np.isfinite(found.sums)).any(axis=(1, 2)).sum():
            raise InputError(
                f"The reward or an outcome has no finite value in {failed:,} of the draws. Use "
                "where(condition, a, b), or priors that keep it finite."
            )
        if self.window.per_decision:
            count = decisions
        elif self.levels.of_episodes:
            count = found.episodes[..., None]
        else:
            count = found.episodes.sum(axis=1)[:, None, None]
        with np.errstate(all="ignore"):
            return np.where(decisions[:1] > 0, sums / count, np.nan)


def _recorded_start(fitted: Fitted | None) -> Float[np.ndarray, " state"] | None:
    return fitted.mean.start if fitted and isinstance(fitted.start, Recorded) else None


def _logged_transitions(fitted: Fitted | None) -> ByPair:
    counts = fitted.transitions.support_count if fitted else None
    return np.full((1, 1), np.inf) if counts is None else counts.mean(axis=0).T


def _logged_decisions(problem: ChoiceProblem, environment: Environment) -> ByPair:
    log, counts = environment.evidence.expert, np.zeros(environment.evidence.space.shape)
    np.add.at(counts, (log.state[problem.decisions], log.action[problem.decisions]), 1)
    return counts.T


def _resampling(analysis: Analysis, fitted: Fitted | None) -> Resampling:
    """The tilts belong to the dynamics of the fit, and to no others."""
    problem, found = analysis.problem, analysis.resampling._replace(top_up=None)
    same = problem.uses_dynamics and fitted is problem.environment.fitted
    return found if same else found._replace(tilt=None)


def _totals(job: tuple[_Side, Cases], index: Array) -> _Totals:
    side, case = job[0], jax.tree.map(lambda part: part[index], job[1])
    journeys, people, (kernel, start) = side.paths.journeys, case.people, _dynamics(side, case)
    weight: Any = 1.0
    if side.resampling is not None:
        drawn = side.resampling.weights(side.seed, jnp.maximum(case.number, 0))
        weight = jnp.where(case.number < 0, 1, drawn)[journeys.person]
    mass = jnp.zeros((side.decisions.shape[1], len(side.features)))
    mass = mass.at[journeys.state, journeys.path].add(weight * journeys.weight)
    if start is not None:
        mass = start[:, None] * mass.sum(axis=0)

    def of_node(node: tuple) -> tuple[Array, Array]:
        theta, unit, share = node
        policy, outcomes = _per_decision(side, kernel, people, theta, unit)
        return _followed(side, kernel, policy, outcomes, mass * share)

    shares = jax.nn.softmax(side.features @ people.odds).T
    nodes = people.theta * people.factor, case.unit, shares
    sums, pairs = (part.sum(axis=0) for part in each(of_node, nodes, solves=True))
    level = jnp.broadcast_to(side.level[0, :, 0], len(side.features))[journeys.path]
    episodes = jax.ops.segment_sum(weight * journeys.episodes, level, side.levels)
    return _Totals(
        sums, episodes, _backing(pairs, side.transitions), _backing(pairs, side.decisions)
    )


def _backing(occupancy: ByPair, counts: ByPair) -> Backing:
    share = occupancy / occupancy.sum()
    astray = share.sum(axis=0) / (1 + counts.sum(axis=0))
    return Backing((share / (1 + counts)).sum(), 1 / (share**2 / (1 + counts)).sum(), astray.sum())


def _dynamics(side: _Side, case: Cases) -> tuple[Any, Any]:
    """A case's kernel, and the model's own start in it, if that is used."""
    if side.joint is None:
        return side.kernel, side.start
    draw = side.joint.draw(side.seed, jnp.maximum(case.number, 0))
    if side.resampling and (tilt := side.resampling.tilt) is not None:
        tilted, _ = tilt.applied(jnp.asarray(draw.probabilities), jnp.asarray(case.tilt, float))
        draw = draw._replace(kernel=side.joint.layout.kernel(tilted))
    drawn = draw.kernel, None if side.start is None else draw.start
    return jax.lax.cond(case.number < 0, lambda: (side.kernel, side.start), lambda: drawn)


def _per_decision(
    side: _Side, kernel: Any, people: Mixture, theta: Array, unit: Any
) -> tuple[Float[Array, "action moment state"], Float[Array, "moment state outcome"]]:
    """The policy and the expected outcomes, each as a mean over the fresh covariates."""
    agent, at, values = side.agent, side.situations, side.agent.named(theta)
    felt = kernel if side.moves else None
    utilities, _ = agent.utilities(theta, felt, at, side.guess, people.shape)
    policy = jnp.exp(log_prob(utilities, at.legal, people.slip, people.shape)) * at.legal
    table = expected_rewards(side.outcomes.at(values), kernel)[None]

    def expected(outcome: int) -> Array:
        by_action = at.looked_up(table[..., outcome]) + at.total(1 + outcome, values)
        return (policy * jnp.where(at.legal, by_action, 0)).sum(axis=0)

    found = [*map(expected, range(table.shape[-1]))]
    if unit is not None:
        best, chosen = noise_of(1.0, people.shape).emax(utilities, jnp.asarray(at.legal))
        shocks = values[agent.temperature] * (best - (chosen * utilities).sum(axis=0))
        found[-1] = (found[-1] + shocks * (1 if people.slip is None else 1 - people.slip)) / unit
    outcomes = jnp.stack([*found, jnp.ones_like(found[0])])

    def averaged(by_moment: Array) -> Array:
        sample, (count, _, states) = side.paths.sample, by_moment.shape
        return jnp.einsum("kmns,n->kms", by_moment.reshape(count, -1, len(sample), states), sample)

    return averaged(policy), jnp.moveaxis(averaged(outcomes), 0, -1)


def _followed(
    side: _Side, kernel: Any, policy: Array, outcomes: Array, start: Float[Array, "state path"]
) -> tuple[Float[Array, "level outcome"], ByPair]:
    """The sums for each level, and the occupancy of the pairs."""
    paths, task = side.paths, side.outcomes.blank

    def counted(mass: Array, moment: Array, weight: Array, level: Array) -> tuple[Array, Array]:
        mass = (mass * weight).T
        parts, pairs = mass[..., None] * outcomes[moment], (mass * policy[:, moment]).sum(axis=1)
        if side.levels == 1:
            return parts.sum(axis=(0, 1))[None], pairs
        level = jnp.broadcast_to(level, mass.shape).ravel()
        return jax.ops.segment_sum(parts.reshape(len(level), -1), level, side.levels), pairs

    def chain_at(stage: Any, moment: Any) -> tuple[Task, Kernel, Chain]:
        now, moves, _ = at_stage(task, kernel, as_play(OPTIMAL), stage)
        return now, moves, Chain(policy[:, moment].swapaxes(1, 2))

    steps = paths.moment, paths.weight, side.level
    if len(paths.moment) == 1:
        if side.endless:
            start = linear.solve_once(*chain_at(0, paths.moment[0]), start, EXACT, transposed=True)
        return counted(start, *(part[0] for part in steps))

    def step(carry: tuple, own: tuple) -> tuple[tuple, None]:
        stage, mass, *sums = carry
        mass += jnp.where(stage == paths.enters, start, 0)
        now, moves, chain = chain_at(stage, own[0])
        later = forward(replace(now, discount=1.0), moves, chain, mass)
        return (stage + 1, later, *map(jnp.add, sums, counted(mass, *own))), None

    none = jnp.zeros((side.levels, outcomes.shape[2])), jnp.zeros(side.decisions.shape)
    return jax.lax.scan(step, (0, jnp.zeros_like(start), *none), steps)[0][2:]
