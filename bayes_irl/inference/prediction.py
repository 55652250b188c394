"""The fitted expert on a log that the fit need not have seen: its choices and their likelihood."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float, Int
from scipy.special import softmax

from bayes_irl._util.compiled import compiled_quickly, our_modes
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.choice.agent import Agent
from bayes_irl.choice.model import log_prob
from bayes_irl.choice.situations import Situations
from bayes_irl.data.formula import Formula
from bayes_irl.data.labels import positions
from bayes_irl.data.log import UNKNOWN, Log, check_origin, place, with_actions, with_states
from bayes_irl.data.numerals import are_times
from bayes_irl.dynamics.evidence import label
from bayes_irl.dynamics.model import model_of
from bayes_irl.inference.analysis import Analysis, mixtures
from bayes_irl.inference.changes import without_outcomes
from bayes_irl.inference.maximum import surface_of
from bayes_irl.inference.populations import adapted, blank_sites, share_features
from bayes_irl.inference.problem import ChoiceProblem, environment_of, people_of
from bayes_irl.inference.summary import own_values, quantities
from bayes_irl.planning.kernel import Kernel

_MOST_CELLS = 5_000_000  # of a policy that is kept with a result


class Asked(NamedTuple):
    """Each case is one moment, for one kind of person. `share` mixes the nodes for each kind."""

    theta: Float[np.ndarray, "node parameter"]
    share: Float[np.ndarray, "kind node"]
    kind: Int[np.ndarray, " case"]
    moment: Int[np.ndarray, " case"]


@compiled_quickly
def _mixed(agent: Agent, at: Situations, kernel: Kernel | None, asked: Asked) -> Array:
    def add(total: Array, node: tuple) -> tuple[Array, None]:
        utilities, _ = agent.utilities(node[0], kernel, at, jnp.asarray(agent.first_guess))
        policy = jnp.exp(log_prob(utilities, at.legal)) * at.legal
        return total + node[1][asked.kind, None] * policy[:, asked.moment], None

    none = jnp.zeros((len(at.legal), len(asked.moment), at.legal.shape[2]))
    return jax.lax.scan(add, none, (asked.theta, asked.share.T))[0]


def probabilities(
    agent: Agent, at: Situations, kernel: Kernel | None, asked: Asked
) -> Float[np.ndarray, "action case state"]:
    size = 24.0 * len(at.legal) * len(asked.moment) * at.legal.shape[2]
    check_memory(size, "The experts' policies", "Use fewer states or groups.")
    with our_modes():
        return np.asarray(_mixed(agent, at, kernel, asked))


def best_values(analysis: Analysis) -> Float[np.ndarray, "group parameter"]:
    """The best fit's parameters: for each type, for each known group, or for everybody."""
    spec, estimate = analysis.spec, analysis.estimate
    point = analysis.mode.point if spec.draws and not spec.vary else estimate.point
    best = quantities(analysis, point[None])
    if spec.types == 1 and spec.groups is None:
        return best.theta
    if spec.types > 1:
        own = best.types[0, :, 1:]
    else:
        own = own_values(analysis, estimate.surface.model, point[None], False).value[0]
    theta = np.repeat(best.theta, len(own), axis=0)
    theta[:, list(spec.varying)] = own
    return theta


def _population(analysis: Analysis, problem: ChoiceProblem) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of the best fit, and each person's shares of them."""
    if not analysis.spec.vary:
        return best_values(analysis), np.ones((1, 1))
    people = mixtures(analysis.estimate.surface.model, analysis.estimate.point[None])
    odds = share_features(problem, analysis.problem) @ people.odds[0]
    return people.theta[0], softmax(odds, axis=1)


def policy_table(
    analysis: Analysis, most: float = _MOST_CELLS
) -> Float[np.ndarray, "group #stage state action"] | None:
    """For each row of `best_values`. It is None where covariates count, or if it is too large."""
    problem, spec, evidence = analysis.problem, analysis.spec, analysis.problem.environment.evidence
    staged = not evidence.layered or problem.reward.reads_stage
    theta, stages = best_values(analysis), spec.horizon if spec.horizon and staged else 1
    if problem.seen.columns or len(theta) * stages * evidence.legal.size > most:
        return None
    share = np.eye(len(theta))
    if spec.normal and spec.groups is None:
        theta, share = _population(analysis, problem)
    at = problem.seen.situations(problem.seen.grid(stages, False), [[]])
    asked = Asked(theta, share, *np.indices((len(share), stages)).reshape(2, -1))
    found = np.moveaxis(probabilities(problem.agent, at, problem.kernel, asked), 0, -1)
    return found.reshape(-1, stages, *evidence.legal.shape) * evidence.decided(stages)[..., None]


def state_positions(log: Any, states: pd.Index) -> Int[np.ndarray, " state"]:
    if not isinstance(log, Log) or log.states.nlevels != states.nlevels:
        raise InputError(f"Give a log from read_log whose state is {list(states.names)}.")
    named = states.nlevels > 1 and set(log.states.names) == set(states.names)
    return positions(log.states.reorder_levels(states.names) if named else log.states, states)


def refuse_unknown(log: Log, unknown: np.ndarray) -> None:
    if unknown.any():
        at = unknown.argmax()
        state = label(log.states, log.state[at])
        raise InputError(
            f"{place(log, at)}: the fit has no decision in state {state!r}. Declare it with "
            "states= before infer, or give model=Dynamics(...)."
        )


def _orders(fit: ChoiceProblem, log: Log) -> dict[str, tuple[str, ...]]:
    """The fit's orders, and alphabetical ones that declare the labels which only its log has.

    A formula that tests for an undeclared label that a log lacks is taken to be misspelt.
    """
    spec, orders = fit.spec, {**log.orders, **fit.environment.evidence.space.orders}
    texts = [text for text in (spec.reward, spec.legal, *spec.shares) if isinstance(text, str)]
    tested = {pair for text in texts for pair in Formula(text, "a formula").labels()}
    for name in {name for name, _ in tested} & log.covariates.keys() - orders.keys():
        shown = {x for x in pd.unique(log.covariates[name].ravel()) if isinstance(x, str)}
        lacking = {text for column, text in tested if column == name} - shown
        if lacking and not are_times(list(lacking)):
            orders[name] = tuple(sorted(shown | lacking))
    return orders


def on_log(analysis: Analysis, log: Any) -> ChoiceProblem:
    """Another log, in the fit's own environment if that has its states and actions."""
    fit, evidence = analysis.problem, analysis.problem.environment.evidence
    spec, space = replace(analysis.spec, group=None), evidence.space
    state, action = state_positions(log, space.states), positions(log.actions, space.actions)
    check_origin(log, spec.horizon)
    if lacking := fit.seen.columns.keys() & fit.log.covariates.keys() - log.covariates.keys():
        raise InputError(
            f"The fit reads the covariate {min(lacking)!r}, and {log.source} has none of that "
            "name. Name it in read_log(covariates=)."
        )
    space = replace(space, orders=_orders(fit, log))
    decided = np.pad(evidence.decided(spec.horizon or 1), ((0, 0), (0, 1)))  # the last is UNKNOWN
    known = decided[np.minimum(log.stage, len(decided) - 1), state[log.state]]
    unknown = ~known & (log.stage < (spec.horizon or np.inf))
    fresh = fit.seen.fresh if fit.agent.outlook else None
    if not unknown.any() and (action != UNKNOWN).all():
        log = with_actions(with_states(log, space.states, state), space.actions, action)
        evidence = replace(evidence, expert=log, space=space)
        return ChoiceProblem(replace(fit.environment, evidence=evidence, spec=spec), fresh)
    if fit.uses_dynamics and not model_of(spec.model).knows_states:
        refuse_unknown(log, unknown)
        raise InputError(
            f"{log.source} has the action {label(log.actions, action.argmin())!r}, and the fit "
            "does not know where it leads. Give model=Dynamics(...)."
        )
    new = replace(without_outcomes(log), orders={**space.orders, **log.orders})
    old = replace(evidence.pooled, declared_states=False, declared_actions=False)
    return ChoiceProblem(environment_of(replace(spec, expert=new, behavior=old)), fresh)


def predict(analysis: Analysis, log: Log, group: int | None) -> pd.DataFrame:
    """For a `group` that the fit has, or else mixed over the population."""
    problem = on_log(analysis, log)
    if group is None:
        theta, share = _population(analysis, problem)
    else:
        theta, share = best_values(analysis)[[group]], np.ones((1, 1))
    asked = Asked(theta, share, problem.people.of % len(share), problem.moment)
    own = probabilities(problem.agent, problem.situations, problem.kernel, asked)
    found = np.full((len(log), len(problem.log.actions)), np.nan)
    found[problem.decisions] = own[..., 0].T
    return pd.DataFrame(found, decision_index(log), problem.log.actions)


def decision_index(log: Log) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays(
        [log.episodes.to_flat_index()[log.episode], log.stage], names=["episode", "step"]
    )


def score(
    analysis: Analysis, log: Log, group: np.ndarray | None, groups: pd.Index | None
) -> pd.Series:
    """`group` gives each episode's place among the `groups`, if those are the people."""
    problem, point = on_log(analysis, log), analysis.estimate.point
    model: Any = analysis.estimate.surface.model
    people = people_of(problem.log, problem.decisions, group, groups)
    if analysis.spec.normal:
        sites = blank_sites(len(people.labels), len(analysis.spec.vary))
        population = replace(model.population, sites=sites)
    else:
        population = replace(model.population, features=share_features(problem, analysis.problem))
    model = replace(
        model,
        agent=problem.agent,
        situations=problem.situations,
        panel=problem.panel(people),
        population=population,
    )
    surface = surface_of(problem, model)
    surface = adapted(surface, point) if analysis.spec.normal else surface
    found = surface.evaluate(point[None]).log_likelihood[0] * model.panel.weight
    return pd.Series(found, people.labels, name="log_likelihood")
