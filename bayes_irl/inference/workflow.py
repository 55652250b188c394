"""The rest of a Bayesian workflow: ArviZ's groups, and leaving out each person."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jax import Array
from jaxtyping import Float, Int

from bayes_irl._util.arviz_data import CHAINS, by_chain
from bayes_irl._util.compiled import compiled_quickly, our_modes
from bayes_irl._util.threads import progress_bar
from bayes_irl.choice.model import ChoiceModel
from bayes_irl.choice.population import Pooled
from bayes_irl.choice.priors import Priors
from bayes_irl.inference.analysis import Analysis
from bayes_irl.inference.optimize import Points, Surface, whitening
from bayes_irl.inference.populations import blank_sites
from bayes_irl.inference.summary import OwnValues, quantities, without_interval
from bayes_irl.uncertainty.draws import Stream, generator

_MOST_VALUES = 25_000_000  # in one group: draws x people, or draws x decisions
_MOST_DOUBLES = 2_000_000  # more log-likelihoods than this are kept in float32
_MOST_FOLDS = 512
_MOST_POINTS = 64  # evaluated at once, between two steps of the progress bar
_MOST_PROBABILITIES = 4_000_000  # held at once


def _coordinate(labels: pd.Index) -> np.ndarray:
    """Labels that netCDF can hold."""
    return labels.to_numpy() if labels.dtype.kind in "iuf" else np.array([*map(str, labels)], str)


def _parameters(analysis: Analysis, points: Points, people: OwnValues | None = None) -> xr.Dataset:
    spec, found = analysis.spec, quantities(analysis, points)
    variables: dict[str, Any] = {name: ((), found.theta[:, i]) for i, name in enumerate(spec.names)}
    coords: dict[str, Any] = {}
    if spec.types > 1:
        coords["type"] = np.arange(spec.types)
        for at, name in enumerate(["share", *(f"{name}_type" for name in spec.vary)]):
            variables[name] = ("type",), found.types[..., at]
    if spec.normal:
        for at, name in enumerate(spec.vary):
            variables[f"{name}_sd"] = (), found.sd[:, at]
    if people is not None and len(people.value) == len(points):
        coords["group"] = _coordinate(analysis.problem.people.labels)
        for at, name in enumerate(spec.vary):
            variables[f"{name}_group"] = ("group",), people.value[..., at]
    return by_chain(variables, coords)


def posterior_groups(
    analysis: Analysis, table: pd.DataFrame, people: OwnValues | None
) -> dict[str, xr.Dataset]:
    """A parameter whose interval has no end is left out, since its draws show only its prior."""
    spec = analysis.spec
    if not spec.draws:
        return {}
    posterior = _parameters(analysis, analysis.draws.points, people)
    notes = []
    if endless := without_interval(table):
        kinds = ("_type",) if spec.types > 1 else ("_sd", "_group")
        own = [name + kind for name in endless if name in spec.vary for kind in kinds]
        posterior = posterior.drop_vars([*endless, *own], errors="ignore")
        notes.append(f"The log gives no interval for {', '.join(endless)}, and so no draws.")
    if people is not None and len(people.value) < spec.draws:
        notes.append("Each person's draws would take too much memory. See .groups for them.")
    if notes:
        posterior.attrs["note"] = " ".join(notes)
    statistics: Any = {name: ((), x) for name, x in analysis.draws.statistics.items()}
    return {"posterior": posterior, "sample_stats": by_chain(statistics, {})}


def prior_points(priors: Priors, count: int, rng: np.random.Generator) -> Points:
    return priors.at_scores(rng.normal(size=(count, len(priors.low))))


def with_blank_sites(model: Any) -> ChoiceModel:
    """A model with a normal population, whose nodes owe nothing to each person's decisions."""
    sites = blank_sites(*model.population.sites.at.shape)
    return replace(model, population=replace(model.population, sites=sites))


@compiled_quickly
def _log_densities(priors: Priors, points: Array) -> Array:
    return jax.vmap(priors.log_density)(points)


def _log_prior(analysis: Analysis, points: Points) -> xr.Dataset:
    """Of each parameter, summed over its types; and of each spread, or of the types' log-odds."""
    spec, priors = analysis.spec, analysis.estimate.surface.model.priors
    with our_modes():
        density = np.asarray(_log_densities(priors, points)) - np.log(priors.stretch(points))
    others = [f"{name}_sd" for name in spec.vary] if spec.normal else spec.vary * (spec.types - 1)
    owners = np.full(points.shape[1], "share", object)
    owners[: len(spec.names) + len(others)] = [*spec.names, *others]
    sums = {name: density[:, owners == name].sum(axis=1) for name in dict.fromkeys(owners)}
    return by_chain({name: ((), own) for name, own in sums.items()}, {})


def _evaluated(
    surface: Surface, points: Points, progress: bool | None
) -> Iterator[tuple[slice, Pooled]]:
    """A few points at a time, with their places."""
    size = int(np.clip(_MOST_PROBABILITIES // surface.model.panel.counts.size, 1, _MOST_POINTS))
    with progress_bar(progress, "draw", total=len(points)) as bar:
        for first in range(0, len(points), size):
            own = slice(first, first + size)
            yield own, surface.evaluate(points[own])
            bar.update(len(points[own]))


def _kept(draws: int, each: int) -> Int[np.ndarray, " draw"]:
    """The first draws of each chain, as many as fit if each has this many values."""
    length = max(_MOST_VALUES // each // CHAINS, 1)
    return np.arange(draws).reshape(CHAINS, -1)[:, :length].ravel()


def drawn_actions(
    probability: Float[np.ndarray, "action *batch"], rng: np.random.Generator
) -> Int[np.ndarray, "*batch"]:
    """-1 where the probabilities have no value."""
    cumulative = probability.cumsum(axis=0)
    point = (1 - rng.random(cumulative.shape[1:])) * cumulative[-1]
    return np.where(point > 0, (cumulative < point).sum(axis=0), -1)


def _predicted(
    analysis: Analysis, surface: Surface, points: Points, rng: np.random.Generator
) -> tuple[Int[np.ndarray, "draw decision"], Float[np.ndarray, "draw person"]]:
    """The logged decisions drawn again, each in its own situation; and each person's likelihood."""
    problem, panel = analysis.problem, analysis.estimate.surface.model.panel
    entries = panel.entries(problem.units.of, problem.moment)
    size = len(points) * len(panel.weight)
    points = points[_kept(len(points), len(panel.weight))]
    replicated = np.isin(np.arange(len(points)), _kept(len(points), len(entries)))
    kind = np.min_scalar_type(-len(problem.log.actions))
    actions, likelihoods = [], []
    for own, found in _evaluated(surface, points, analysis.progress):
        by_entry = found.probability.reshape(*found.probability.shape[:2], -1)[replicated[own]]
        actions.append(drawn_actions(by_entry[..., entries].swapaxes(0, 1), rng).astype(kind))
        likelihood = found.log_likelihood * panel.weight
        likelihoods.append(likelihood.astype(np.float32) if size > _MOST_DOUBLES else likelihood)
    return np.concatenate(actions), np.concatenate(likelihoods)


def _drawn_group(name: str, values: np.ndarray, axis: str, labels: Any, draws: int) -> xr.Dataset:
    group = by_chain({name: ((axis,), values)}, {axis: labels})
    if len(values) < draws:
        group.attrs["thinned"] = f"the first {len(values) // CHAINS:,} draws of each chain"
    return group


def predictive_groups(analysis: Analysis) -> dict[str, xr.Dataset]:
    """The groups that are dear to make. One that has too many values says that it is `thinned`."""
    problem, spec, surface = analysis.problem, analysis.spec, analysis.estimate.surface
    model, units, rng = surface.model, problem.units, generator(spec.seed, Stream.REPLICATES)
    posterior = analysis.draws.points[:, : len(model.priors.low)]
    replicates, likelihood = _predicted(analysis, surface, posterior, rng)

    prior = prior_points(model.priors, spec.draws, rng)
    unseen = with_blank_sites(model) if spec.normal else model
    unseen = replace(unseen, panel=model.panel._replace(counts=0 * model.panel.counts))
    guesses, _ = _predicted(analysis, surface._replace(model=unseen), prior, rng)

    decisions, people = {"decision": problem.decisions}, _coordinate(units.labels)
    constants = {
        "person": ("decision", units.of),
        "action_label": ("action_number", [*map(str, problem.log.actions)]),
    }
    by_decision = "decision", problem.decisions, spec.draws
    return {
        "prior": _parameters(analysis, prior),
        "log_prior": _log_prior(analysis, posterior),
        "log_likelihood": _drawn_group("decisions", likelihood, units.kind, people, spec.draws),
        "posterior_predictive": _drawn_group("action", replicates, *by_decision),
        "prior_predictive": _drawn_group("action", guesses, *by_decision),
        "observed_data": xr.Dataset({"action": ("decision", problem.action)}, decisions),
        "constant_data": xr.Dataset(constants, decisions),
    }


def left_out(analysis: Analysis) -> xr.DataArray:
    """Each person's log-likelihood at the mode for the others. Many are left out in folds."""
    mode, units = analysis.mode, analysis.problem.units
    surface = mode.surface._replace(model=analysis.estimate.surface.model)
    fold, basis = np.arange(len(units.labels)) % _MOST_FOLDS, whitening(mode.root)
    folds, modes = fold.max() + 1, []
    with progress_bar(analysis.progress, "fit", total=folds) as bar:
        for first in range(0, folds, _MOST_POINTS):
            count = min(_MOST_POINTS, folds - first)
            starts, bases = np.tile(mode.point, (count, 1)), [basis] * count
            limits: Any = {"steps": 100, "tolerance": 1e-7, "radius": 4.0}
            modes.append(surface.maximize(starts, bases, left_out=fold - first, **limits).z)
            bar.update(count)
    found = np.zeros(len(fold))
    for own, pooled in _evaluated(surface, np.concatenate(modes), False):
        people = np.flatnonzero((own.start <= fold) & (fold < own.stop))
        found[people] = pooled.log_likelihood[fold[people] - own.start, people]
    return xr.DataArray(found * surface.model.panel.weight, {units.kind: _coordinate(units.labels)})
