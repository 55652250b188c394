"""Priors over parameters, in one numerical form.

Each parameter is a function of a coordinate y on the whole real line: y itself, or its exponential
or logistic function where the prior's support is bounded. The prior is held as the *normal score*
u(y) = Φ⁻¹(F(y)), tabulated, under which it is standard normal. So priors of any family share one
compiled program, can be stored, and can be given a new centre by shifting u.
"""

import ast
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jaxtyping import Bool, Float
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtri_exp

from bayes_irl._util.compiled import AnyArray, compiled, our_modes
from bayes_irl._util.errors import InputError, suggest

_FAMILIES = (
    "Beta", "Cauchy", "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "InverseGamma",
    "Laplace", "LogNormal", "LogUniform", "Normal", "StudentT", "TruncatedNormal", "Uniform",
)  # fmt: skip
_SCORES = 2 * np.sinh(np.linspace(-2.8, 2.8, 65))
_GRID = np.sinh(np.linspace(-25, 25, 10_001))
_LARGEST_LOG = 300.0
_LARGEST_LOGIT = 30.0

Coordinates = Float[AnyArray, "*draw coordinate"]


class Priors(NamedTuple):
    """For each coordinate: its support, and a monotone cubic through (knot, score) with slopes."""

    low: Float[np.ndarray, " coordinate"]
    high: Float[np.ndarray, " coordinate"]
    knots: Float[np.ndarray, "coordinate knot"]
    scores: Float[np.ndarray, "coordinate knot"]
    slopes: Float[np.ndarray, "coordinate knot"]

    @property
    def bounded(self) -> Bool[np.ndarray, " coordinate"]:
        return np.isfinite(self.low) | np.isfinite(self.high)

    def take(self, positions: Any) -> "Priors":
        return Priors._make(part[positions] for part in self)

    def value(self, y: Coordinates, xp: Any = np) -> Coordinates:
        """The parameters at these coordinates, in NumPy or with `xp=jnp` in JAX."""
        below, above = xp.isfinite(self.low), xp.isfinite(self.high)
        low, high = xp.where(below, self.low, 0), xp.where(above, self.high, 0)
        grown = xp.exp(xp.clip(y, -_LARGEST_LOG, _LARGEST_LOG))
        one_sided = xp.where(below, low + grown, high - 1 / grown)
        between = low + (high - low) / (1 + 1 / grown)
        return xp.where(below & above, between, xp.where(below | above, one_sided, y))

    def coordinate(self, value: Coordinates, xp: Any = np) -> Coordinates:
        """The inverse of `value`. It is not finite outside the support."""
        below, above = xp.isfinite(self.low), xp.isfinite(self.high)
        with np.errstate(all="ignore"):
            up = xp.log(xp.where(below, value - self.low, 1))
            return xp.where(
                below | above, up - xp.log(xp.where(above, self.high - value, 1)), value
            )

    def stretch(self, y: Coordinates) -> Coordinates:
        """The derivative of `value`."""
        y = np.clip(y, -_LARGEST_LOG, _LARGEST_LOG)
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        between = np.where(below & above, self.high - self.low, 0) / (2 + 2 * np.cosh(y))
        one_sided = np.exp(np.where(below, y, -y))
        return np.where(below & above, between, np.where(below | above, one_sided, 1.0))

    def score(self, y: Float[Array, " coordinate"]) -> Float[Array, " coordinate"]:
        """u(y), in JAX. Beyond the knots it goes on straight."""
        inside = jnp.clip(y, self.knots[:, 0], self.knots[:, -1])
        piece = (inside[:, None] > self.knots[:, 1:-1]).sum(axis=1, keepdims=True)
        (y0, y1), (u0, u1), (s0, s1) = (
            jnp.take_along_axis(part, piece + jnp.arange(2), axis=1).T
            for part in (self.knots, self.scores, self.slopes)
        )
        t, rise = (inside - y0) / (y1 - y0), (u1 - u0) / (y1 - y0)
        cubic = u0 + (inside - y0) * (s0 + t * (3 * rise - 2 * s0 - s1 + t * (s0 + s1 - 2 * rise)))
        return cubic + (y - inside) * jnp.where(y < inside, s0, s1)

    def log_density(self, y: Float[Array, " coordinate"]) -> Float[Array, " coordinate"]:
        """Of the coordinates, in JAX."""
        score, slope = jax.jvp(self.score, (y,), (jnp.ones_like(y),))
        return jax.scipy.stats.norm.logpdf(score) + jnp.log(slope)

    def precision_root(self, y: Float[np.ndarray, " coordinate"]) -> np.ndarray:
        """u'(y): near y, the prior is like a normal one whose standard deviation is 1 over it."""
        return np.array([np.interp(*own) for own in zip(y, self.knots, self.slopes, strict=True)])

    def at_scores(self, scores: Coordinates) -> Coordinates:
        """The inverse of `score`, which turns standard normal draws into draws of the prior."""
        parts = zip(np.moveaxis(scores, -1, 0), self.scores, self.knots, strict=True)
        return np.stack([np.interp(*own) for own in parts], axis=-1)


def join(*parts: Priors) -> Priors:
    return Priors._make(map(np.concatenate, zip(*parts, strict=True)))


def normal(centre: Any, scale: Any, low: float = -np.inf, high: float = np.inf) -> Priors:
    """Priors under which the coordinates are normal."""
    centre, scale = np.broadcast_arrays(np.atleast_1d(1.0 * centre), scale)
    knots = centre[:, None] + scale[:, None] * _SCORES
    scores, slopes = np.broadcast_arrays(_SCORES, 1 / scale[:, None] + 0 * knots)
    return Priors(
        np.full(len(centre), low), np.full(len(centre), high), knots, scores.copy(), slopes
    )


class Prior(NamedTuple):
    """One parameter's prior. `given` is the user's own distribution, which no file keeps."""

    text: str
    table: Priors
    given: dist.Distribution | None = None

    @property
    def distribution(self) -> dist.Distribution:
        return parse_prior(self.text, "A saved prior") if self.given is None else self.given


def read_prior(given: Any, name: str) -> Prior:
    """From a NumPyro distribution, or from text such as "Normal(0, 10)"."""
    what = f"The prior of {name!r}"
    with our_modes():
        found = parse_prior(given, what) if isinstance(given, str) else given
        if not isinstance(found, dist.Distribution):
            raise InputError(
                f'{what} is {given!r}. Give a NumPyro distribution, text such as "Normal(0, 10)", '
                "or None for the default. To fix a parameter, write its value in the reward."
            )
        if found.shape() or found.support.is_discrete or isinstance(found, dist.Delta):
            raise InputError(f"{what} must be a continuous distribution over one number.")
        found = jax.tree.map(lambda leaf: np.array(leaf, float), found)
        table = _tabulated(found, what)
    return Prior(given.strip() if isinstance(given, str) else _described(found), table, found)


def parse_prior(text: str, what: str) -> dist.Distribution:
    try:
        call: Any = ast.parse(text.strip(), mode="eval").body
        family = call.func.id
        numbers = [np.float64(ast.literal_eval(node)) for node in call.args]
        named = {word.arg: np.float64(ast.literal_eval(word.value)) for word in call.keywords}
    except (SyntaxError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise InputError(
            f'{what}, "{text}", cannot be read. Write a name and numbers, as in "Normal(0, 10)".'
        ) from None
    if family not in _FAMILIES:
        raise InputError(f"{what}: {family!r} is not known. {suggest(family, _FAMILIES)}")
    try:
        with our_modes():
            found = getattr(dist, family)(*numbers, **named, validate_args=True)
        if not np.asarray(getattr(found, "low", -np.inf) < getattr(found, "high", np.inf)):
            raise ValueError("low must be less than high")
    except (TypeError, ValueError) as error:
        raise InputError(f'{what}, "{text}": {str(error).rstrip(".")}. Mend its numbers.') from None
    return found


def _described(distribution: dist.Distribution) -> str:
    family = type(distribution).__name__
    if family not in _FAMILIES:
        return f"a {family}"
    numbers = (f"{k}={float(getattr(distribution, k))!r}" for k in distribution.arg_constraints)
    return f"{family}({', '.join(numbers)})"


def _support(distribution: dist.Distribution) -> tuple[float, float]:
    """NumPyro gives a transformed distribution the range of its last transform, which is wider."""
    ends = (("lower_bound", -np.inf), ("upper_bound", np.inf))
    low, high = (float(getattr(distribution.support, *end)) for end in ends)
    if type(distribution) is not dist.TransformedDistribution:
        return low, high
    moved: Any = np.array(_support(distribution.base_dist))
    for transform in distribution.transforms:
        moved = transform(moved)
    return float(np.fmax(low, np.min(moved))), float(np.fmin(high, np.max(moved)))


@compiled
def _sample(distribution: dist.Distribution) -> Array:
    return distribution.sample(jax.random.key(0), (1000,))


@compiled
def _log_prob(distribution: dist.Distribution, values: Array) -> Array:
    return distribution.log_prob(values)


def _tabulated(distribution: Any, what: str) -> Priors:
    if type(distribution) is dist.Normal and 0 < distribution.scale < np.inf:
        return normal(distribution.loc, distribution.scale)
    try:
        sample = np.asarray(_sample(distribution))
    except NotImplementedError:
        raise InputError(f"{what} cannot be sampled. Give a proper distribution.") from None
    link = normal(0, 1, *_support(distribution))
    no_spread = InputError(f"{what} has no finite, positive spread. Check its arguments.")
    most = _largest_coordinate(link)
    drawn = np.nan_to_num(link.coordinate(sample)).clip(-most, most)
    if not np.isfinite(sample).any() or not np.ptp(drawn):
        raise no_spread
    middle, spread = np.median(drawn), np.ptp(np.quantile(drawn, [0.25, 0.75]))
    grid = np.unique(np.append(middle + spread * _GRID, _GRID).clip(-most, most))
    with np.errstate(invalid="ignore"):
        y, scores = _normal_scores(distribution, link, grid)
    if not len(y):
        raise no_spread
    reach = np.where(_SCORES < 0, -scores[0], scores[-1]).clip(0, _SCORES[-1])
    wanted = _SCORES * reach / _SCORES[-1]
    knots = np.interp(wanted, scores, y)
    if not (np.diff(knots) > 0).all():
        raise no_spread
    slopes = PchipInterpolator(knots, wanted)(knots, 1)
    slopes[[0, -1]] = (np.diff(wanted) / np.diff(knots))[[0, -1]]
    return link._replace(knots=knots[None], scores=wanted[None], slopes=slopes[None])


def _largest_coordinate(link: Priors) -> float:
    if np.isfinite(link.high - link.low)[0]:
        return _LARGEST_LOGIT
    return _LARGEST_LOG if link.bounded[0] else 1e150


def _normal_scores(distribution: Any, link: Priors, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points of the grid y, and u at them. Summing from each end keeps both tails' digits."""
    padded = np.resize(link.value(y), 2 * len(_GRID))  # of one size, to be compiled once
    density = np.asarray(_log_prob(distribution, padded))[: len(y)] + np.log(link.stretch(y))
    density = np.where(np.isfinite(density), density, -np.inf)
    mass = np.logaddexp(density[1:], density[:-1]) + np.log(np.diff(y))
    mass -= np.logaddexp.reduce(mass)
    below, above = np.logaddexp.accumulate(mass)[:-1], np.logaddexp.accumulate(mass[::-1])[-2::-1]
    tail = np.minimum(np.minimum(below, above), np.log(0.5))
    scores = np.sign(above - below) * ndtri_exp(tail)
    return y[1:-1][np.isfinite(scores)], scores[np.isfinite(scores)]
