"""The rest of a Bayesian workflow: ArviZ's groups, simulated logs, and leaving out each person."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array

from bayes_irl._util.arviz_data import CHAINS, by_chain
from bayes_irl._util.compiled import compiled, our_modes
from bayes_irl._util.errors import InputError
from bayes_irl.choice.priors import Priors
from bayes_irl.choice.situations import Moments
from bayes_irl.data.log import UNKNOWN, Log, take
from bayes_irl.dynamics.predictive import mover
from bayes_irl.inference.analysis import Analysis, mixtures
from bayes_irl.inference.optimize import Points, Surface, whitening
from bayes_irl.inference.populations import blank_sites
from bayes_irl.inference.prediction import Asked, probabilities
from bayes_irl.inference.summary import OwnValues, own_values, quantities
from bayes_irl.uncertainty.draws import Stream, generator

_MOST_LIKELIHOODS = 25_000_000  # draws x people
_MOST_REPLICATES = 4_000_000  # draws x decisions
_MOST_FOLDS = 512
_MOST_NODES = 256
_AT_ONCE = 4_000_000  # probabilities


def _coordinate(labels: pd.Index) -> np.ndarray:
    """Labels that netCDF can hold."""
    return labels.to_numpy() if labels.dtype.kind in "iuf" else np.array([*map(str, labels)], str)


def parameter_group(
    analysis: Analysis, points: Points, people: OwnValues | None = None
) -> xr.Dataset:
    spec, found = analysis.spec, quantities(analysis, points)
    variables: dict[str, Any] = {
        name: ((), x) for name, x in zip(spec.names, found.theta.T, strict=True)
    }
    coords: dict[str, Any] = {}
    if spec.types > 1:
        names, coords["type"] = (
            ["share", *(f"{name}_type" for name in spec.vary)],
            np.arange(spec.types),
        )
        variables |= {name: (("type",), found.types[..., at]) for at, name in enumerate(names)}
    for at, name in enumerate(spec.vary if spec.normal else ()):
        variables[f"{name}_sd"] = (), found.sd[:, at]
        if people is not None and len(people.value) == len(points):
            variables[f"{name}_group"] = ("group",), people.value[..., at]
            coords["group"] = _coordinate(analysis.problem.people.labels)
    return by_chain(variables, coords)


def posterior_groups(
    analysis: Analysis, table: pd.DataFrame, people: OwnValues | None
) -> dict[str, xr.Dataset]:
    """A parameter whose interval has no end has no draws to show either."""
    if not analysis.spec.draws:
        return {}
    draws = analysis.draws
    posterior = parameter_group(analysis, draws.points, people)
    for name in table.index[np.isinf(table[["lower", "upper"]]).any(axis=1)]:
        posterior[name] *= np.nan
    statistics = {name: ((), values) for name, values in draws.statistics.items()}
    return {"posterior": posterior, "sample_stats": by_chain(statistics, {})}


def _prior_points(priors: Priors, count: int, rng: np.random.Generator) -> Points:
    return priors.at_scores(rng.normal(size=(count, len(priors.low))))


@compiled
def _log_densities(priors: Priors, points: Array) -> Array:
    return jax.vmap(priors.log_density)(points)


def _log_prior(analysis: Analysis) -> xr.Dataset:
    """Of each parameter, summed over its types; and of the population's other coordinates."""
    spec, priors = analysis.spec, analysis.estimate.surface.model.priors
    points = analysis.draws.points[:, : len(priors.low)]
    with our_modes():
        density = np.asarray(_log_densities(priors, points)) - np.log(priors.stretch(points))
    owners = [
        *spec.names,
        *([f"{name}_sd" for name in spec.vary] if spec.normal else spec.vary * (spec.types - 1)),
    ]
    owners += ["share"] * (points.shape[1] - len(owners))
    summed = pd.DataFrame(density.T).groupby(np.array(owners), sort=False).sum()
    return by_chain({str(name): ((), row.to_numpy()) for name, row in summed.iterrows()}, {})


def _thinned(draws: int, each: int, most: int) -> np.ndarray:
    """The first draws of each chain, as many as fit."""
    return np.arange(draws).reshape(CHAINS, -1)[:, : max(most // each // CHAINS, 1)].ravel()


def _evaluated(surface: Surface, points: Points, keep: Any) -> np.ndarray:
    """`keep` of the evaluation at each point, a few points at a time."""
    parts = np.array_split(
        points, min(len(points), 1 + len(points) * surface.model.panel.counts.size // _AT_ONCE)
    )
    return np.concatenate([keep(surface.evaluate(part)) for part in parts])


def predictive_groups(analysis: Analysis) -> dict[str, xr.Dataset]:
    """The prior, the likelihood by person, and the logged decisions drawn again in their own states."""
    problem, spec, surface = analysis.problem, analysis.spec, analysis.estimate.surface
    model: Any = surface.model
    panel, units, rng = model.panel, problem.units, generator(spec.seed, Stream.REPLICATES)
    points = analysis.draws.points[:, : len(model.priors.low)]
    entries, decision = panel.entries(units.of, problem.moment), {"decision": problem.decisions}

    def actions(found: Any) -> np.ndarray:
        cumulative = found.probability.reshape(*found.probability.shape[:2], -1)[
            ..., entries
        ].cumsum(axis=1)
        drawn = rng.random(cumulative[:, :1].shape) * cumulative[:, -1:]
        return (cumulative < drawn).sum(axis=1).astype(np.min_scalar_type(-cumulative.shape[1]))

    def replicates(surface: Surface, points: Points) -> xr.Dataset:
        drawn = _evaluated(
            surface, points[_thinned(len(points), len(entries), _MOST_REPLICATES)], actions
        )
        return by_chain({"action": (("decision",), drawn)}, decision)

    unseen = replace(model, panel=panel._replace(counts=0 * panel.counts))
    if spec.normal:
        unseen = replace(
            unseen,
            population=replace(
                model.population, sites=blank_sites(*model.population.sites.at.shape)
            ),
        )
    prior = _prior_points(model.priors, spec.draws, rng)
    kept = points[_thinned(spec.draws, len(panel.weight), _MOST_LIKELIHOODS)]
    likelihood = _evaluated(surface, kept, lambda found: found.log_likelihood * panel.weight)
    labels = {"actions": [*map(str, problem.log.actions)]}
    return {
        "prior": parameter_group(analysis, prior),
        "log_prior": _log_prior(analysis),
        "log_likelihood": by_chain(
            {"decisions": ((units.kind,), likelihood)}, {units.kind: _coordinate(units.labels)}
        ),
        "posterior_predictive": replicates(surface, points),
        "prior_predictive": replicates(surface._replace(model=unseen), prior),
        "observed_data": xr.Dataset({"action": ("decision", problem.action)}, decision),
        "constant_data": xr.Dataset({"action_label": ("action_number", labels["actions"])}),
    }


def left_out(analysis: Analysis) -> xr.DataArray:
    """Each person's log-likelihood under the fit to the others. Many are left out in folds."""
    mode, units = analysis.mode, analysis.problem.units
    surface = mode.surface._replace(model=analysis.estimate.surface.model)
    fold = np.arange(len(units.labels)) % _MOST_FOLDS
    count, found = fold.max() + 1, np.zeros(len(fold))
    fits = surface.maximize(
        np.tile(mode.point, (count, 1)), [whitening(mode.root)] * count, 100, 1e-5, 4.0, fold
    )
    for numbers in np.array_split(
        np.arange(count), min(count, 1 + count * surface.model.panel.counts.size // _AT_ONCE)
    ):
        own = np.flatnonzero(np.isin(fold, numbers))
        found[own] = surface.evaluate(fits.z[numbers]).log_likelihood[fold[own] - numbers[0], own]
    return xr.DataArray(found * surface.model.panel.weight, {units.kind: _coordinate(units.labels)})


def _people(
    analysis: Analysis, point: np.ndarray, prior: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and each person's. Known groups keep their own values, and other people are new."""
    spec, count = analysis.spec, len(analysis.problem.units.labels)
    model: Any = analysis.estimate.surface.model
    if not spec.normal:
        people = mixtures(model, point[None])
        odds = model.population.features @ people.odds[0]
        return people.theta[0], (odds + rng.gumbel(size=(count, odds.shape[1]))).argmax(axis=1)
    varying, priors = list(spec.varying), model.priors.take(slice(len(spec.names)))
    theta = np.tile(priors.value(point[: len(spec.names)]), (count, 1))
    if spec.groups is not None and not prior:
        theta[:, varying] = own_values(analysis, model, point[None], True).value[0]
        return theta, np.arange(count)
    centre, sd = model.population.moments(point)
    theta[:, varying] = priors.take(varying).value(
        centre + sd * rng.normal(size=(count, len(varying)))
    )
    return theta[:_MOST_NODES], np.arange(count) % _MOST_NODES


def simulate(analysis: Analysis, number: int, prior: bool, seed: int) -> Log:
    """Each episode starts as a logged one does, meets its covariates, and lasts as long at most."""
    problem, spec, rng = (
        analysis.problem,
        analysis.spec,
        generator(seed, Stream.CALIBRATION, number),
    )
    log, used, seen, evidence = (
        problem.log,
        problem.decisions,
        problem.seen,
        problem.environment.evidence,
    )
    index = rng.integers(max(spec.draws, 1))
    point = analysis.draws.points[index] if spec.draws and not prior else analysis.estimate.point
    if prior:
        point = _prior_points(analysis.estimate.surface.model.priors, 1, rng)[0]
    theta, node = _people(analysis, point, prior, rng)

    opens = np.diff(log.episode[used], prepend=-1) > 0
    first, length = np.flatnonzero(opens), np.bincount(opens.cumsum() - 1)
    node, begins, state = (
        node[problem.units.of[first]],
        log.stage[used[first]],
        log.state[used[first]],
    )
    varies = any((x[used[1:]] != x[used[:-1]])[~opens[1:]].any() for x in log.covariates.values())
    ended = log.terminated[used[first + length - 1]] & (not varies and log.offered is None)
    limit = np.minimum(
        np.where(ended, spec.horizon or 4 * length.max(), length), (spec.horizon or np.inf) - begins
    )
    moves = len(evidence.space.next_state) > 1 and (limit.max() > 1 or problem.uses_dynamics)
    draw = problem.environment.fitted.draw(spec.seed, index) if moves else None

    stages = spec.horizon or 1
    if seen.fresh.columns:
        moments, cases = (
            Moments(used, log.stage[used]),
            (node[opens.cumsum() - 1], np.arange(len(used))),
        )
    else:
        moments = seen.grid(stages, False)
        kinds, kind = np.unique([node, seen.contexts.of[used[first]]], axis=1, return_inverse=True)
        cases = (
            np.repeat(kinds[0], stages),
            (kinds[1][:, None] * stages + np.arange(stages)).ravel(),
        )
    at, kernel = (
        seen.situations(moments, [problem.reward.parts]),
        draw.kernel if draw and problem.uses_dynamics else None,
    )
    policy = probabilities(problem.agent, at, kernel, Asked(theta, np.eye(len(theta)), *cases))
    if np.isnan(policy).any():
        raise InputError(
            "The reward has no finite value in this draw. Give priors that keep it finite."
        )
    move = draw and mover(evidence, problem.environment.fitted.transitions.entries, draw, rng)

    episode, steps = np.arange(len(first)), []
    for step in range(int(limit.max())):
        row, stage = first[episode] + np.minimum(step, length[episode] - 1), begins[episode] + step
        case = (
            row
            if seen.fresh.columns
            else kind.ravel()[episode] * stages + np.minimum(stage, stages - 1)
        )
        action = (
            policy[:-1, case, state].cumsum(axis=0)
            < rng.random(len(row)) * policy[:, case, state].sum(axis=0)
        ).sum(axis=0)
        outcome = (
            move(stage, state, action)
            if move
            else np.full(len(row), 0 if len(log.states) == 1 else UNKNOWN)
        )
        steps.append(np.stack([episode, used[row], stage, state, action, outcome]))
        alive = (outcome < len(log.states)) & (step + 1 < limit[episode])
        episode, state = episode[alive], outcome[alive]
        if not len(episode):
            break
    table = np.concatenate(steps, axis=1)
    _, source, stage, state, action, outcome = table[:, np.argsort(table[0], kind="stable")]
    return replace(
        take(replace(log, binned={}, file=None, action_row=None), source),
        stage=stage,
        state=state,
        action=action,
        next_state=np.append(evidence.space.next_state, UNKNOWN)[outcome],
        terminated=outcome >= len(log.states),
        row=np.arange(len(state)),
        source="a simulation",
        declared_states=True,
        declared_actions=True,
        notes=(),
    )
