"""Priors over the reward's parameters, as a NumPyro program.

    raw_j ~ prior_j                     u_j = raw_j on the whole real line (a log or a logit)
    sd_j ~ HalfNormal,  d_gj ~ Normal(0, sd_j)      for the parameters that vary by group g
    θ_gj = the value of u_j + d_gj, times the temperature if the prior is relative to it

The optimiser and the sampler move in the *point* x = (u, d), and in log sd.
"""

import ast
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jaxtyping import Bool, Float, Int
from numpyro.distributions import biject_to
from numpyro.infer.util import log_density

from bayes_irl._util.compiled import AnyArray, compiled
from bayes_irl._util.errors import InputError, suggest

_FAMILIES = (
    "Beta", "Cauchy", "Exponential", "Gamma", "HalfCauchy", "HalfNormal", "InverseGamma",
    "Laplace", "LogNormal", "LogUniform", "Normal", "StudentT", "TruncatedNormal", "Uniform",
)  # fmt: skip


class ParameterPrior(NamedTuple):
    """A distribution, with its median and its spread on the real line, and its support's ends."""

    distribution: dist.Distribution
    centre: float
    spread: float
    low: float = -np.inf
    high: float = np.inf


def read_prior(given: Any, name: str) -> ParameterPrior:
    """A user's prior, from a NumPyro distribution or text such as "Normal(0, 10)"."""
    what = f"The prior of {name!r}"
    with jax.enable_x64(True):
        found = _parsed(given, what) if isinstance(given, str) else given
        if not isinstance(found, dist.Distribution):
            raise InputError(
                f'{what} is {given!r}. Give a NumPyro distribution, text such as "Normal(0, 10)", '
                "or None for the default. To fix a parameter, write its value in the reward."
            )
        if found.shape() or found.support.is_discrete or isinstance(found, dist.Delta):
            raise InputError(f"{what} must be a continuous distribution over one number.")
        found = jax.tree.map(lambda leaf: np.array(leaf, float), found)
        try:
            low, middle, high = np.quantile(_on_the_line(found), [0.25, 0.5, 0.75])
        except NotImplementedError:
            raise InputError(f"{what} cannot be sampled. Give a proper distribution.") from None
    if not 0 < high - low < np.inf:
        raise InputError(f"{what} has no finite, positive spread. Check its arguments.")
    ends = (("lower_bound", -np.inf), ("upper_bound", np.inf))
    support = (float(getattr(found.support, end, default)) for end, default in ends)
    return ParameterPrior(found, middle, (high - low) / 1.349, *support)


@compiled
def _on_the_line(distribution: dist.Distribution) -> Array:
    return biject_to(distribution.support).inv(distribution.sample(jax.random.key(0), (1000,)))


def _parsed(text: str, what: str) -> dist.Distribution:
    try:
        call: Any = ast.parse(text.strip(), mode="eval").body
        family = call.func.id
        numbers = [float(ast.literal_eval(node)) for node in call.args]
        named = {word.arg: float(ast.literal_eval(word.value)) for word in call.keywords}
    except (SyntaxError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise InputError(
            f'{what}, "{text}", cannot be read. Write a name and numbers, as in "Normal(0, 10)".'
        ) from None
    if family not in _FAMILIES:
        raise InputError(f"{what}: {family!r} is not known. {suggest(family, _FAMILIES)}")
    try:
        found = getattr(dist, family)(*numbers, **named, validate_args=True)
        if not np.asarray(getattr(found, "low", -np.inf) < getattr(found, "high", np.inf)):
            raise ValueError("low must be less than high")
    except (TypeError, ValueError) as error:
        raise InputError(f'{what}, "{text}": {str(error).rstrip(".")}. Mend its numbers.') from None
    return found


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Priors:
    """The priors of all parameters. `vary` and `temperature` are positions in `names`."""

    distributions: tuple[dist.Distribution, ...]
    relative: Bool[AnyArray, " parameter"]  # whether the prior is of θ / temperature
    sd_scale: Float[AnyArray, " varying"]
    names: tuple[str, ...] = field(metadata={"static": True})
    vary: tuple[int, ...] = field(metadata={"static": True})
    groups: int = field(metadata={"static": True})
    temperature: int | None = field(metadata={"static": True})

    @property
    def owner(self) -> Int[np.ndarray, " point"]:
        """The parameter that each coordinate of a point belongs to."""
        return np.array([*range(len(self.names)), *self.vary * self.groups], int)

    @property
    def own(self) -> Int[np.ndarray, "group parameter"]:
        """The coordinate that moves each group's parameter: its deviation, if it has one."""
        count = len(self.names)
        own = np.tile(np.arange(count), (self.groups, 1))
        own[:, list(self.vary)] = np.arange(count, len(self.owner)).reshape(self.groups, -1)
        return own


def sample_parameters(priors: Priors) -> Float[Array, "1+group parameter"]:
    """The NumPyro program of the priors. The first row is the population's, then each group's."""
    columns = []
    for at, (name, prior) in enumerate(zip(priors.names, priors.distributions, strict=True)):
        value = jnp.full(1 + priors.groups, numpyro.sample(name, prior))
        if at in priors.vary:
            scale, link = priors.sd_scale[priors.vary.index(at)], biject_to(prior.support)
            sd = numpyro.sample(f"{name} sd", dist.HalfNormal(scale))
            with numpyro.plate("the groups", priors.groups):
                deviation = numpyro.sample(f"{name} deviation", dist.Normal(0, sd))
            value = link(link.inv(value) + jnp.pad(deviation, (1, 0)))
        columns.append(value)
    theta = jnp.stack(columns, axis=1)
    if priors.temperature is not None:
        theta *= jnp.where(priors.relative, theta[:, priors.temperature, None], 1)
    return numpyro.deterministic("all parameters", theta)


def sites_at(
    priors: Priors, point: Float[Array, " point"], log_sd: Float[Array, " varying"]
) -> tuple[dict[str, Array], Float[Array, ""]]:
    """The program's sites at a point, and the log Jacobian of that change of variables."""
    sites, log_jacobian = {}, log_sd.sum()
    for at, (name, prior) in enumerate(zip(priors.names, priors.distributions, strict=True)):
        link = biject_to(prior.support)
        sites[name] = link(point[at])
        log_jacobian += link.log_abs_det_jacobian(point[at], sites[name])
        if at in priors.vary:
            sites[f"{name} sd"] = jnp.exp(log_sd[priors.vary.index(at)])
            sites[f"{name} deviation"] = point[priors.own[:, at]]
    return sites, log_jacobian


class PriorExpansion(NamedTuple):
    """The parameters at a point, and the log prior around it. Its Hessian is diagonal."""

    theta: Float[np.ndarray, "1+group parameter"]
    slopes: Float[np.ndarray, "1+group parameter point"]
    value: float
    gradient: Float[np.ndarray, " point"]
    curvature: Float[np.ndarray, " point"]


@compiled
def _expand_prior(priors: Priors, point: Array, log_sd: Array) -> tuple:
    def at(point: Array) -> tuple[Array, Array]:
        sites, log_jacobian = sites_at(priors, point, log_sd)
        value, trace = log_density(sample_parameters, (priors,), {}, sites)
        return trace["all parameters"]["value"], value + log_jacobian

    (theta, value), (slopes, _) = at(point), jax.jacfwd(at)(point)
    gradient, bend = jax.jvp(jax.grad(lambda x: at(x)[1]), (point,), (jnp.ones_like(point),))
    return theta, slopes, value, gradient, -bend


def expand_prior(priors: Priors, point: np.ndarray, log_sd: np.ndarray) -> PriorExpansion:
    with jax.enable_x64(True):
        return PriorExpansion(*map(np.asarray, _expand_prior(priors, point, log_sd)))  # type: ignore[arg-type]
