"""The maximum of the likelihood, its standard errors, and the default priors that it scales.

A parameter's *size* is the change in it that moves its term by one temperature: T divided by the
root mean square of ∂r/∂θ, over the cells where that is not 0. Every step, tolerance and default
prior is stated in sizes, so a change of units changes nothing else.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from jaxtyping import Bool, Float

from bayes_irl._util.errors import InputError
from bayes_irl.inference.likelihood import LARGEST_DISCOUNT, Decisions, Likelihood
from bayes_irl.inference.priors import ParameterPrior, Priors, expand_prior
from bayes_irl.inference.question import Question
from bayes_irl.inference.surface import (
    Local,
    Point,
    Square,
    Surface,
    climb,
    gain_left,
    observed_information,
    scatter,
)
from bayes_irl.rewards.parametric import ParametricTerm, anywhere, check_finite

PerParameter = Float[np.ndarray, " parameter"]

WEAK = 100.0
"""The default prior's standard deviation, in sizes."""

_WEAK_SD = 10.0  # the scale of the prior on the spread between groups, in sizes
_FLAT = 1e-5  # less information than this, in sizes, is none
_STARTS = (0.0, 1.0, 0.1)


class Maximum(NamedTuple):
    """The fit in which each group has its own value of every parameter that varies."""

    surface: Surface
    top: Local
    free: Bool[np.ndarray, " point"]
    flat: Bool[np.ndarray, " point"]  # moves along a direction with no information
    size: PerParameter
    linear: Bool[np.ndarray, " parameter"]
    priors: list[ParameterPrior]
    converged: bool


def _table(terms: list[ParametricTerm], names: tuple[str, ...], theta: PerParameter) -> np.ndarray:
    values = dict(zip(names, theta, strict=True))
    return np.concatenate([term.at(values).ravel() for term in terms])


def _typical(table: np.ndarray) -> float:
    """The root mean square of the entries that are finite and not 0; 1 if there are none."""
    some = abs(table[np.isfinite(table) & (table != 0)])
    return float(np.hypot.reduce(some) / np.sqrt(len(some))) if len(some) else 1.0


def _linearity(terms: list[ParametricTerm], names: tuple[str, ...]) -> tuple[np.ndarray, bool]:
    """In which parameters the reward is linear, and whether it is so in all of them at once."""
    centre = np.array(list(anywhere(names).values()))

    def straight(step: np.ndarray) -> bool:
        low, middle, high = (_table(terms, names, centre + s * step) for s in (-1, 0, 1))
        with np.errstate(all="ignore"):
            bend = abs(low - 2 * middle + high)
            return bool((bend <= 1e-11 * (abs(low) + abs(high))).all() and np.isfinite(bend).all())

    each = np.array([straight(axis / 4) for axis in np.eye(len(names))])
    return each, bool(each.all()) and straight(centre / 2)


def _sizes(
    question: Question, terms: list[ParametricTerm], theta: PerParameter, linear: np.ndarray
) -> PerParameter:
    names, sizes = question.names, np.ones(len(theta))
    temperature, here = question.temperature_at(theta), _table(terms, names, theta)
    steps = np.where(linear, np.maximum(abs(theta), 1), 1e-6 * np.maximum(abs(theta), 1e-2))
    for at, step in enumerate(np.diag(steps)):
        if names[at] == question.temperature:
            sizes[at] = temperature
        elif names[at] != question.discount:
            with np.errstate(all="ignore"):
                slope = (_table(terms, names, theta + step) - here) / steps[at]
            sizes[at] = temperature / _typical(slope)
    return sizes


def _normal(scale: float) -> ParameterPrior:
    return ParameterPrior(dist.Normal(np.float64(0), np.float64(scale)), 0.0, scale)


def _first_priors(question: Question, terms: list[ParametricTerm]) -> list[ParameterPrior]:
    """The user's priors, and defaults of which only the reward's are still to be scaled."""
    known = np.log(_typical(_table(terms, question.names, np.zeros(len(question.names)))))
    zero, most = np.float64(0), np.float64(LARGEST_DISCOUNT)
    defaults = {
        question.temperature: ParameterPrior(dist.LogNormal(known, np.float64(3)), known, 3.0, 0.0),
        question.discount: ParameterPrior(
            dist.Uniform(zero, most), 0.0, 1.8, 0.0, LARGEST_DISCOUNT
        ),
    }
    return [
        defaults.get(name, _normal(1.0)) if given is None else given
        for name, given in zip(question.names, question.priors, strict=True)
    ]


def _joined(question: Question, priors: list[ParameterPrior]) -> Priors:
    names, temperature = question.names, question.temperature
    return Priors(
        distributions=tuple(prior.distribution for prior in priors),
        relative=np.zeros(len(names), bool),
        sd_scale=np.ones(len(question.vary)),
        names=names,
        vary=tuple(map(names.index, question.vary)),
        groups=question.group_count,
        temperature=names.index(temperature) if isinstance(temperature, str) else None,
    )


def _unbounded(priors: list[ParameterPrior]) -> Bool[np.ndarray, " parameter"]:
    return np.array([np.isinf(prior.low) and np.isinf(prior.high) for prior in priors])


def _starts(
    question: Question, priors: list[ParameterPrior], straight: bool
) -> Iterator[PerParameter]:
    """One start serves a linear reward. Others may have saddles, or be infinite at 0."""
    centre, unbounded = np.array([prior.centre for prior in priors]), _unbounded(priors)
    default = unbounded & [given is None for given in question.priors]
    if straight:
        yield np.where(unbounded, 0.0, centre)
        return
    for value in _STARTS if default.any() else _STARTS[:1]:
        yield np.where(default, value, centre)


def maximise(question: Question, terms: list[ParametricTerm], likelihood: Likelihood) -> Maximum:
    names, priors = question.names, _first_priors(question, terms)
    joined, (linear, straight) = _joined(question, priors), _linearity(terms, names)
    owner, log_sd = joined.owner, np.zeros(len(question.vary))
    shared = np.arange(len(owner)) < len(names)
    plain = Surface(likelihood, joined, np.ones(len(owner)), log_sd).on_device()

    def scaled(point: Point) -> tuple[Surface, PerParameter]:
        size = _sizes(question, terms, expand_prior(joined, point, log_sd).theta[0], linear)
        return replace(plain, unit=np.where(_unbounded(priors), size, 1.0)[owner]), size

    starts = [np.pad(start, (0, (~shared).sum())) for start in _starts(question, priors, straight)]
    tops = [climb(scaled(start)[0], start, shared) for start in starts]
    top = max(tops, key=lambda top: np.round(top.value, 6))
    if not np.isfinite(top.value):
        _refuse_start(question, terms, top)
    (surface, size), free = scaled(top.point), np.isin(np.arange(len(owner)), joined.own)
    top = climb(surface, top.point, free)
    bend, axes = _spectrum(top.information, surface.unit * free)
    flat = free & ((axes[:, bend < _FLAT] ** 2).sum(axis=1) > 1e-3)
    converged = gain_left(top, surface.unit * free) < 1e-3
    return Maximum(surface, top, free, flat, size, linear, priors, converged)


def _refuse_start(question: Question, terms: list[ParametricTerm], start: Local) -> None:
    values = dict(zip(question.names, start.theta[0], strict=True))
    mend = (
        "Use where(condition, a, b) to avoid that, or give its parameters priors that keep it "
        "finite."
    )
    check_finite(terms, values, "reward", mend)
    raise InputError(
        "reward has no finite value to plan with. Scale it down; or if the process can go on "
        "forever, give a horizon or a discount below 1."
    )


def _spectrum(matrix: Square, unit: Point) -> tuple[np.ndarray, np.ndarray]:
    return np.linalg.eigh(matrix * np.outer(unit, unit))


def small_steps(maximum: Maximum, here: Local) -> Float[np.ndarray, "group parameter"]:
    """Steps for differences, which stay inside each parameter's range."""
    low, high = np.array([(prior.low, prior.high) for prior in maximum.priors]).T
    room = np.minimum(here.theta[1:] - low, high - here.theta[1:])
    return 1e-4 * np.clip(room, 1e-8 * maximum.size, maximum.size)


class Errors(NamedTuple):
    """Standard errors of each group's parameters."""

    hessian: Float[np.ndarray, "group parameter"]
    clustered: Float[np.ndarray, "group parameter"]


def standard_errors(maximum: Maximum, decisions: Decisions) -> Errors:
    """From the Hessian H, and from the sandwich H⁻¹ J H⁻¹, over the directions with information."""
    top, unit = maximum.top, maximum.surface.unit * maximum.free
    hessian = observed_information(maximum.surface, top, small_steps(maximum, top))
    bend, axes = _spectrum(top.information, unit)
    basis = unit[:, None] * axes[:, bend >= _FLAT] / np.sqrt(bend[bend >= _FLAT])
    bend, axes = np.linalg.eigh(basis.T @ hessian @ basis)
    basis = basis @ axes / np.sqrt(np.where(bend > 0, bend, 1))
    covariance = basis @ basis.T
    sandwich = covariance @ scatter(decisions, top, covariance).variance @ covariance
    variances = ((top.slopes @ each * top.slopes).sum(axis=-1) for each in (covariance, sandwich))
    return Errors(*(np.sqrt(np.maximum(variance, 0)) for variance in variances))


def posterior_surface(question: Question, maximum: Maximum) -> tuple[Surface, Point]:
    """The posterior under the user's priors and the defaults, and a point to climb it from.

    A default is Normal(0, 100 sizes), or ten times the maximum if that is wider. Where the
    temperature is free, it is the prior of a linear parameter divided by the temperature: the
    ridge along which they grow together is then straight.
    """
    surface, top, unbounded = maximum.surface, maximum.top, _unbounded(maximum.priors)
    joined, default = surface.priors, unbounded & [given is None for given in question.priors]
    relative = default & maximum.linear & isinstance(question.temperature, str)
    per = np.where(relative, question.temperature_at(top.theta[0]), 1.0)
    found = np.where(maximum.flat[joined.own], 0, abs(top.theta[1:])).max(axis=0)
    scale = np.maximum(WEAK * maximum.size, 10 * found) / per
    priors = [_normal(scale[at]) if default[at] else x for at, x in enumerate(maximum.priors)]
    sd_scale = np.where(unbounded, scale * _WEAK_SD / WEAK, 1.0)[list(joined.vary)]
    joined = replace(_joined(question, priors), relative=relative, sd_scale=sd_scale)
    centre, spread = np.array([(prior.centre, prior.spread) for prior in priors]).T
    padding = (0, len(top.point) - len(priors))
    start = np.where(maximum.flat[: len(priors)] & ~default, centre, top.point[: len(priors)] / per)
    return (
        Surface(
            surface.likelihood,
            joined,
            surface.unit / per[joined.owner],
            np.log(sd_scale / _WEAK_SD),
            np.pad(spread**-2, padding),
        ),
        np.pad(start, padding),
    )
