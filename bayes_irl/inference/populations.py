"""The maximum for people who differ, and the mode of the wider model. Each starts from a simpler fit."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.linalg import block_diag
from scipy.special import softmax

from bayes_irl._util.compiled import compiled_quickly, our_modes
from bayes_irl._util.errors import InputError
from bayes_irl.choice.model import ChoiceModel, Guesses
from bayes_irl.choice.normal import Normal, Sites, interpolation, quadrature
from bayes_irl.choice.population import Point, Types
from bayes_irl.choice.priors import join, normal
from bayes_irl.choice.situations import Moments
from bayes_irl.inference.maximum import RIVAL, WEAK, Estimate, Maximum, Root, distinct, surface_of
from bayes_irl.inference.optimize import Points, Searched, Surface, whitening
from bayes_irl.inference.problem import Problem
from bayes_irl.planning.kernel import Kernel
from bayes_irl.rewards.formulas import checked
from bayes_irl.uncertainty.clusters import summed

NODES = 128
"""For each person's integral at the maximum."""

_STARTS = 8  # for each type
_SHARE_PRIOR = 2.5  # the standard deviation of a type's log-odds, and of a formula's effect on them
_ADAPTATIONS = 8
_FACTOR_SD, _ODDS_SD, _SLIP, _SLIP_SD, _SHAPE_SD = 0.5, 0.7, -5.0, 3.0, 0.3
NO_SLIP = -40.0


def _share_values(problem: Problem) -> Float[np.ndarray, "person formula"]:
    log, domain = problem.log, problem.environment.domain
    first = problem.decisions[np.unique(problem.people.of, return_index=True)[1]]
    formulas = [checked(text, domain, "shares", (), log.covariates) for text in problem.spec.shares]
    seen = problem.environment.observables(log, {name for x in formulas for name in x.names})
    labels = seen.labels(Moments(first, log.stage[first]), log.state[first, None])
    found = []
    for formula in formulas:
        own = {name: labels.get(name) for name in formula.names}
        if any(column is None or len(column) > 1 for column in own.values()):
            formula.refuse("it may read only what is known of a person before they choose.")
        found.append(np.broadcast_to(formula.evaluate(own), (1, len(first), 1)).ravel())  # type: ignore[arg-type]
    return np.transpose(found)


def share_features(problem: Problem, fitted: Problem) -> Float[np.ndarray, "#person feature"]:
    """1, and the formulas of `shares`, standardised as they were for the people of the fit."""
    if not problem.spec.shares:
        return np.ones((1, 1))
    usual = _share_values(fitted)
    for count, text in enumerate(problem.spec.shares, 1):
        spread = usual[:, :count] - usual[0, :count]
        if np.linalg.matrix_rank(spread / abs(spread).max(axis=0).clip(1e-300)) < count:
            fault = (
                "follows from the others" if spread[:, -1].any() else "is the same for everybody"
            )
            raise InputError(
                f'shares: at the people\'s first decisions, "{text}" {fault}. Drop it.'
            )
    values = (_share_values(problem) - usual.mean(axis=0)) / usual.std(axis=0)
    return np.column_stack([np.ones(len(values)), values])


def _sorted(found: Searched) -> Searched:
    order = np.argsort(-np.round(np.nan_to_num(found.value, neginf=-1e300), 4), kind="stable")
    return jax.tree.map(lambda part: part[order], found)


def _best(
    surface: Surface, starts: Points, root: Root, free: np.ndarray, tolerance: float, finalists: int
) -> Estimate:
    """A short search from every start, and a long one from the best few."""
    basis = whitening(root, free)
    found = _sorted(surface.maximize(starts, [basis] * len(starts), 30, tolerance))
    surface, found = surface._replace(guesses=found.carry[0]), distinct(found, finalists)
    found = _sorted(surface.maximize(found.z, [basis] * len(found.z), 200, tolerance))
    found = distinct(found, finalists, 0.05)
    rivals = found.z[1:][found.value[1:] > found.value[0] - RIVAL]
    surface = surface._replace(guesses=found.carry[0])
    return Estimate(surface, found.z[0], found.value[0], root, free, found.converged[0], rivals)


def fit_types(problem: Problem, maximum: Maximum, count: int) -> Estimate:
    """The starts scatter the types as widely as one person's own estimate would be."""
    plain, varying, size = maximum.estimate, list(problem.spec.varying), len(problem.spec.names)
    model, people = plain.surface.model, len(problem.people.labels)
    if count > people:
        raise InputError(f"types={count} is more than the log's {people:,} people. Lower it.")
    types = Types(share_features(problem, problem), size, count, tuple(varying))
    odds = types.features.shape[1] * (count - 1)
    priors = join(
        model.priors, model.priors.take(varying * (count - 1)), normal(np.zeros(odds), _SHARE_PRIOR)
    )
    surface = surface_of(problem, replace(model, population=types, priors=priors))

    own = np.tile(np.arange(size), (count, 1))  # each type's coordinates
    own[1:, varying] = size + np.arange((count - 1) * len(varying)).reshape(count - 1, -1)
    rows = [plain.root @ np.eye(own.max() + 1)[at] / np.sqrt(count) for at in own]
    root = block_diag(np.vstack(rows), np.sqrt(people / count / 2) * np.eye(odds))
    free = np.concatenate(
        [plain.free, np.tile(plain.free[varying], count - 1), np.ones(odds, bool)]
    )

    moving = plain.free & np.isin(np.arange(size), varying)
    spread = whitening(maximum.expansion.root(0.1 * np.sqrt(people)), moving) * np.sqrt(people)
    rng, starts = np.random.default_rng(0), np.zeros((_STARTS * count + 1, len(free)))
    for start, reach in zip(starts, [0, *np.resize([1, 2, 0.5, 1], len(starts) - 1)], strict=True):
        start[own] = plain.point + reach * rng.normal(size=(count, spread.shape[1])) @ spread.T
    return _best(surface, starts, root, free, 1e-7, 3)


@compiled_quickly
def planned(
    model: ChoiceModel, point: Point, kernel: Kernel, guesses: Guesses
) -> tuple[Array, Array]:
    return model.utilities(point, kernel, guesses)


def adapted(surface: Surface, point: Point) -> Surface:
    """With each person's site at their mode, found by Fisher scoring on the interpolated utilities."""
    model: Any = surface.model
    population, panel, legal = model.population, model.panel, model.situations.legal[..., 0]
    with our_modes():
        utilities, guesses = jax.device_get(planned(model, point, surface.kernel, surface.guesses))
    coefficients = population.coefficients(utilities, legal)[..., panel.moment]
    (centre, sd), between, sites = population.moments(point), population.between, population.sites
    axes, legal, visits = len(sd), legal[:, panel.moment], panel.counts.sum(axis=0)
    steps = 1e-5 * between.scale * np.eye(axes + 1, axes, -1)
    at = np.tile(centre, (len(panel.weight), 1))
    for _ in range(30):
        terms = between.terms(at[:, None] + steps, np)[panel.person]
        found = np.einsum("tace,cvt->acev", coefficients, terms, optimize=True)
        slopes = (found[..., 1:] - found[..., :1]) / steps.sum(axis=0)
        probability = softmax(np.where(legal, found[..., 0], -np.inf), axis=0)[..., None]
        slopes -= (probability * slopes).sum(axis=0)
        weighted = slopes * probability * visits[..., None]
        information = np.einsum("acev,acew->cvw", weighted, slopes, optimize=True)
        information = summed(information.reshape(-1, axes**2), panel.person).reshape(-1, axes, axes)
        slope = summed(np.einsum("ace,acev->cv", panel.counts, slopes), panel.person)
        sites = Sites(at, slope, information, sites.turn)
        move = centre + sd * sites.posterior(centre, sd, np)[0] - at
        length = np.sqrt(
            np.einsum("nv,nvw,nw->n", move, information, move)
            + ((move / between.scale) ** 2).sum(axis=1)
        )
        if not length.max() > 0.05:
            break
        at = at + move / np.maximum(length / 1.5, 1)[:, None] ** 0.5
    population = replace(population, sites=sites)
    return surface._replace(model=replace(model, population=population), guesses=guesses)


def blank_sites(people: int, axes: int) -> Sites:
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(people, axes, axes)))[0]
    return Sites(np.zeros((people, axes)), np.zeros((people, axes)), np.zeros_like(turn), turn)


def fit_normal(problem: Problem, maximum: Maximum) -> Estimate:
    """Placing the nodes and maximising take turns, until the maximum stays where it is."""
    plain, spec, varying = maximum.estimate, problem.spec, list(problem.spec.varying)
    model, people, size = plain.surface.model, len(problem.people.labels), len(spec.names)
    if people < 2:
        raise InputError("vary needs two people or more: episodes, clusters or groups.")
    length = np.linalg.norm(maximum.expansion.root(1.0)[:, varying], axis=0).clip(
        1 / maximum.expansion.size[varying]
    )
    alone = np.sqrt(people) / length  # the standard error of one person's own estimate
    excess = (plain.surface.scores(plain.point, np.eye(size)[:, varying] / length) ** 2).sum(
        axis=0
    ) - 1
    sd = alone * np.sqrt(np.maximum(excess, 0.25))
    linked = model.priors.bounded[varying]
    widest = np.where(
        linked,
        1.0,
        np.maximum(maximum.expansion.size[varying] * WEAK / 10, abs(plain.point[varying])),
    )
    priors = join(model.priors, normal(np.zeros(len(varying)), widest))
    straight = problem.agent.outlook is None and maximum.shape.straight and not linked.any()
    mixed = quadrature(len(varying), 32 if problem.agent.outlook else 256, inflated=False)
    rule, sites = quadrature(len(varying), NODES), blank_sites(people, len(varying))

    point, free = (
        np.append(plain.point, np.minimum(sd, widest)),
        np.append(plain.free, plain.free[varying]),
    )
    point[size:] *= free[size:]
    last, surface, basis = -np.inf, None, None
    for turn in range(_ADAPTATIONS):
        spread = np.hypot(point[size:], alone)
        root = block_diag(plain.root, np.diag(np.sqrt(people) / spread))
        root[:, varying] *= alone / spread
        scale = np.hypot(point[size:], np.minimum(alone * people**-0.25, widest))
        between = interpolation(point[varying], scale, straight)
        population = Normal(sites, between, rule, mixed, size, tuple(varying))
        own = replace(model, population=population, priors=priors)
        surface = adapted(
            surface_of(problem, own) if surface is None else surface._replace(model=own), point
        )
        basis = whitening(root, free) if turn < 2 else basis
        basis = surface.rewhitened(point, basis, 1e-2) if turn == 1 else basis  # type: ignore[arg-type]
        found = surface.maximize(point[None], [basis], 60 if turn else 12, 1e-4)  # type: ignore[list-item]
        point, gain, last = found.z[0], found.value[0] - last, found.value[0]
        if abs(gain) < 0.02 + 1e-4 * people:
            break
    assert surface is not None
    without = point * (1 - np.eye(len(point))[size:])
    values = surface.evaluate(without).log_likelihood @ model.panel.weight
    point[size:] = np.where(values > last - 1e-3, 0, point[size:])
    if not point[size:].any():  # people who are all alike need no interpolation
        point[:size], last = plain.point, plain.value
    converged = bool(found.converged[0]) and turn + 1 < _ADAPTATIONS
    return Estimate(surface, point, last, root, free, converged, point[None][:0])


def widened(problem: Problem, maximum: Maximum, model: ChoiceModel) -> ChoiceModel:
    """With slips, a free shape of the noise and, unless people are normal, hidden types."""
    spec, population, priors = problem.spec, model.population, model.priors
    if isinstance(population, Types):
        size, hidden = len(spec.names), 3 if spec.types == 1 else 2
        held = np.isfinite(priors.high - priors.low)[:size] | (
            np.array(spec.names) == spec.discount
        )
        population = replace(
            population, hidden=hidden, scaled=tuple(np.flatnonzero(~held).tolist())
        )
        priors = join(
            priors,
            normal(np.zeros(hidden * (~held).sum()), _FACTOR_SD),
            normal(np.zeros(hidden), _ODDS_SD),
        )
    priors = join(priors, normal(np.array([_SLIP, 0]), np.array([_SLIP_SD, _SHAPE_SD])))
    probability = maximum.expansion.probability.clip(1e-300)
    behind, visits = (
        np.log(probability.max(axis=0) / probability),
        np.bincount(problem.moment, minlength=probability.shape[1]),
    )
    log_odds = np.sqrt(np.average(behind**2, weights=visits * probability * (behind > 0) + 1e-300))
    return replace(model, population=population, priors=priors, log_odds=log_odds.clip(0.1, 10))


def embedded(points: Points, wider: ChoiceModel) -> Points:
    """The wider model's points at which it is the model as written."""
    found = np.pad(points, ((0, 0), (0, len(wider.priors.low) - points.shape[1])))
    found[:, -2] = NO_SLIP
    return found


def fit_wider(problem: Problem, maximum: Maximum, mode: Estimate) -> tuple[Estimate, Estimate]:
    """From the written model's mode: the wider model's, and that with only the shape set free."""
    model, size = widened(problem, maximum, mode.surface.model), len(mode.point)
    extra, start = len(model.priors.low) - size, embedded(mode.point[None], model)
    guesses = np.repeat(
        mode.surface.guesses, len(model.first_guesses) // len(mode.surface.guesses), axis=0
    )
    weight = np.append(mode.surface.prior_weight, np.ones(extra))
    surface = mode.surface._replace(model=model, guesses=guesses, prior_weight=weight)
    sd = 1 / model.priors.precision_root(start[0])[size:]
    root = block_diag(mode.root, np.diag(3 / sd))

    shape_only = np.append(mode.free, np.arange(extra) == extra - 1)
    narrow = _best(surface, start, root, shape_only, 1e-3, 1)
    starts = np.repeat(start, 4 if extra > 2 else 2, axis=0)
    starts[:, size:] = np.random.default_rng(0).normal(size=(len(starts), extra)) * sd / 2
    starts[:, -2:] = np.column_stack(
        [np.resize([_SLIP, _SLIP / 2], len(starts)), np.zeros(len(starts))]
    )
    return _best(surface, starts, root, np.append(mode.free, np.ones(extra, bool)), 3e-3, 1), narrow
