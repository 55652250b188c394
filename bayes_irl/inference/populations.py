"""The maximum for people who differ. It starts from that for people who are all alike."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.linalg import block_diag, solve_triangular

from bayes_irl._util.compiled import compiled_quickly, our_modes
from bayes_irl._util.errors import InputError
from bayes_irl._util.threads import progress_bar
from bayes_irl.choice.model import ChoiceModel, Guesses
from bayes_irl.choice.normal import Drift, Normal, Sites, interpolation, quadrature
from bayes_irl.choice.population import Point, Types
from bayes_irl.choice.priors import join, normal
from bayes_irl.choice.situations import Moments
from bayes_irl.inference.maximum import RIVAL, WEAK, Estimate, Maximum, Root, distinct, surface_of
from bayes_irl.inference.optimize import Points, Searched, Surface, whitening
from bayes_irl.inference.problem import ChoiceProblem
from bayes_irl.planning.kernel import Kernel
from bayes_irl.rewards.formulas import checked

PerVarying = Float[np.ndarray, " varying"]

_NODES = 128  # for each person's integral at the maximum
_STARTS, _LIGHT_STARTS = 8, 24  # for each type; the best maximum may draw one start in ten
_SHARE_PRIOR = 2.5  # the standard deviation of a type's log-odds, and of a formula's effect on them
_ADAPTATIONS = 8


def _share_values(problem: ChoiceProblem) -> Float[np.ndarray, "person formula"]:
    log, domain = problem.log, problem.environment.domain
    first = problem.decisions[np.unique(problem.people.of, return_index=True)[1]]
    formulas = [checked(text, domain, "shares", (), log.covariates) for text in problem.spec.shares]
    seen = problem.environment.observables(log, {name for x in formulas for name in x.names})
    labels = seen.labels(Moments(first, log.stage[first]), log.state[first, None])
    found = []
    for formula in formulas:
        own = {name: x for name, x in labels.items() if name in formula.names and len(x) == 1}
        if formula.names - own.keys():
            formula.refuse("it may read only what is known of a person before they choose.")
        found.append(np.broadcast_to(formula.evaluate(own), (1, len(first), 1)).ravel())
    return np.transpose(found)


def share_features(
    problem: ChoiceProblem, fitted: ChoiceProblem
) -> Float[np.ndarray, "#person feature"]:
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


def best_of(
    surface: Surface,
    starts: Points,
    root: Root,
    free: np.ndarray,
    tolerance: float,
    finalists: int,
    progress: bool | None,
) -> Estimate:
    """A short search from every start, and a long one from the best few."""
    basis = whitening(root, free)
    for steps, apart in (30, 1e-3), (200, 0.05):
        found = surface.maximize(starts, [basis] * len(starts), steps, tolerance, progress=progress)
        found = distinct(_sorted(found), finalists, apart)
        surface, starts = surface._replace(guesses=found.carry[0]), found.z
    rivals = found.z[1:][found.value[1:] > found.value[0] - RIVAL]
    return Estimate(surface, found.z[0], found.value[0], root, free, found.converged[0], rivals)


def fit_types(
    problem: ChoiceProblem, maximum: Maximum, count: int, progress: bool | None
) -> Estimate:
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
    rng, each = np.random.default_rng(0), _LIGHT_STARTS if surface.light else _STARTS
    starts = np.zeros((each * count + 1, len(free)))
    for start, reach in zip(starts, [0, *np.resize([1, 2, 0.5, 1], len(starts) - 1)], strict=True):
        start[own] = plain.point + reach * rng.normal(size=(count, spread.shape[1])) @ spread.T
    return best_of(surface, starts, root, free, 1e-7, 3, progress)


@compiled_quickly
def planned(
    model: ChoiceModel, point: Point, kernel: Kernel, guesses: Guesses
) -> tuple[Array, Array]:
    return model.utilities(point, kernel, guesses)


def adapted(surface: Surface, point: Point) -> Surface:
    """With each person's site at their mode."""
    model: Any = surface.model
    with our_modes():
        utilities, guesses = jax.device_get(planned(model, point, surface.kernel, surface.guesses))
    legal = model.situations.legal[..., 0]
    population = model.population.at_modes(point, utilities, legal, model.panel)
    return surface._replace(model=replace(model, population=population), guesses=guesses)


def blank_sites(people: int, axes: int) -> Sites:
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(people, axes, axes)))[0]
    return Sites(np.zeros((people, axes)), np.zeros((people, axes)), np.zeros_like(turn), turn)


class _Spreads(NamedTuple):
    """For each varying coordinate."""

    alone: PerVarying  # the standard error of one person's own estimate
    first: PerVarying  # a guess at σ, from how much more the scores vary than they would without it
    widest: PerVarying  # the scale of σ's half-normal prior


def _spreads(problem: ChoiceProblem, maximum: Maximum) -> _Spreads:
    plain, varying = maximum.estimate, list(problem.spec.varying)
    size, centre = maximum.expansion.size[varying], plain.point[varying]
    error = np.minimum(
        1 / np.linalg.norm(maximum.expansion.root(1.0), axis=0).clip(1e-300)[varying], size
    )
    scores = plain.surface.scores(plain.point, np.eye(len(plain.point))[:, varying] * error)
    excess = np.maximum((scores**2).sum(axis=0) - 1, 0.25)
    linked = plain.surface.model.priors.bounded[varying]
    widest = np.where(linked, 1.0, np.maximum(size * WEAK / 10, abs(centre)))
    alone = error * np.sqrt(len(scores))
    return _Spreads(
        alone, np.minimum(alone * np.sqrt(excess), widest) * plain.free[varying], widest
    )


def _drift(plain: Estimate, varying: tuple[int, ...], origin: Point) -> Drift:
    """By regression, in the information of people who are all alike."""
    links, varies = plain.surface.model.priors, np.isin(np.arange(len(origin)), varying)
    basis = whitening(plain.root, plain.free & varies)
    slope = -basis[varies] @ ((plain.root @ basis).T @ (plain.root * ~varies))
    return Drift(links, links.value(origin), slope / links.stretch(plain.point))


def _normal_model(
    problem: ChoiceProblem, maximum: Maximum, spreads: _Spreads, point: Point
) -> ChoiceModel:
    """Its anchors lie about this point, and reach as far as σ may go in a draw."""
    model, varying = maximum.estimate.surface.model, problem.spec.varying
    people, axes, size = len(model.panel.weight), len(varying), len(problem.spec.names)
    plans, linked = problem.agent.outlook is not None, model.priors.bounded[list(varying)].any()
    straight = maximum.shape.straight and not (plans or linked)
    scale = np.hypot(point[size:], np.minimum(spreads.alone * people**-0.25, spreads.widest))
    population = Normal(
        sites=blank_sites(people, axes),
        between=interpolation(point[list(varying)], scale, straight),
        drift=_drift(maximum.estimate, varying, point[:size]),
        rule=quadrature(axes, _NODES),
        mixed=quadrature(axes, 32 if plans else 256, inflated=False),
        parameters=size,
        varying=varying,
    )
    priors = join(model.priors, normal(np.zeros(axes), spreads.widest))
    return replace(model, population=population, priors=priors)


def _with_variance(root: Root, coordinates: list[int], sd: PerVarying) -> Root:
    """The root of a curvature whose inverse has these coordinates' variances raised by sd²."""
    upper = np.linalg.qr(np.vstack([np.eye(len(root)), (root[:, coordinates] * sd).T]), "r")
    return np.asarray(solve_triangular(upper, root, trans="T"))


def fit_normal(problem: ChoiceProblem, maximum: Maximum, progress: bool | None) -> Estimate:
    """Placing the nodes and maximising take turns, until the maximum stays where it is."""
    plain, varying, size = maximum.estimate, list(problem.spec.varying), len(problem.spec.names)
    people = len(problem.people.labels)
    if people < 2:
        raise InputError("vary needs two people or more: episodes, clusters or groups.")
    spreads = _spreads(problem, maximum)
    point, free = np.append(plain.point, spreads.first), np.append(plain.free, plain.free[varying])
    surface, value = surface_of(problem, _normal_model(problem, maximum, spreads, point)), -np.inf
    for turn in progress_bar(progress, "round", iter(range(_ADAPTATIONS))):
        model = _normal_model(problem, maximum, spreads, point)
        surface = adapted(surface._replace(model=model), point)
        spread = np.hypot(point[size:], spreads.alone)
        of_centres = _with_variance(plain.root, varying, point[size:] / np.sqrt(people))
        root = block_diag(of_centres, np.diag(np.sqrt(people) / spread))
        if turn == 0:  # a few steps bring σ near enough for its curvature to be worth measuring
            basis = whitening(root, free)
        elif turn == 1:
            basis = surface.rewhitened(point, whitening(root, free), 1e-2)
        found = surface.maximize(point[None], [basis], 60 if turn else 12, 1e-4)
        settled = abs(found.value[0] - value) < 0.02 + 1e-4 * people
        point, value = found.z[0], found.value[0]
        if settled:
            break
    without = surface.evaluate(point * (1 - np.eye(len(point))[size:])).log_likelihood
    point[size:] = np.where(without @ model.panel.weight > value - 1e-3, 0, point[size:])
    if not point[size:].any():  # people who are all alike need no interpolation
        point[:size], value = plain.point, plain.value
    return Estimate(
        surface, point, value, root, free, settled and found.converged[0], point[None][:0]
    )
