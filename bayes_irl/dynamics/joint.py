"""The posterior over the transitions, the expert's policy and the start, as a NumPyro program."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import xarray as xr
from jax import Array
from jaxtyping import Float
from numpyro.distributions import DiscreteUniform, Distribution

from bayes_irl._util.checks import Check
from bayes_irl._util.compiled import compiled_quickly, our_modes
from bayes_irl.dynamics.dirichlet.policy import DirichletPolicy
from bayes_irl.dynamics.transitions import TransitionPosterior
from bayes_irl.planning.kernel import Kernel, Layout
from bayes_irl.uncertainty.draws import SeedKey, Stream, draw_key, seed_key
from bayes_irl.uncertainty.rows import DirichletRows, Recorded

_MOST_SITES = 8


class Keyed:
    """NumPyro's primitives as under `handlers.seed`, which is not safe across threads."""

    def __init__(self, key: Any) -> None:
        self.keys = iter(jax.random.split(key, _MOST_SITES))
        self.values: dict[str, Array] = {}

    def sample(self, name: str, distribution: Distribution) -> Array:
        self.values[name] = distribution.sample(next(self.keys))
        return self.values[name]

    def deterministic(self, name: str, value: Array) -> Array:
        return value


class Draw(NamedTuple):
    """One model. `probabilities` are those of `kernel`, in the order of the posterior's entries."""

    kernel: Kernel
    probabilities: Float[np.ndarray, " entry"]
    policy: Float[np.ndarray, "#stage state action"]  # None if the fit has no policy
    start: Float[np.ndarray, " state"]


def with_stages(policy: Any) -> Any:
    """A policy over (stage, state, action), where a pooled one has a single stage."""
    return policy.reshape(-1, *policy.shape[-2:])


class Joint(NamedTuple):
    """The posterior's three independent parts, as a pytree."""

    layout: Layout
    transitions: Distribution | Recorded
    policy: DirichletPolicy | Recorded | None
    start: DirichletRows | Recorded

    def program(self, sites: Any = numpyro, index: Any = None) -> tuple[Array, ...]:
        """Record `transitions`, `policy` and `start`. `index` picks one of any recorded draws."""
        parts = {"transitions": self.transitions, "policy": self.policy, "start": self.start}
        draws = max(len(p.values) if isinstance(p, Recorded) else 1 for p in parts.values())
        if index is None:
            index = sites.sample("recorded_draw", DiscreteUniform(0, draws - 1)) if draws > 1 else 0

        def site(name: str, part: Any) -> Any:
            if part is None:
                return None
            if isinstance(part, Recorded):
                return sites.deterministic(name, jnp.asarray(part.values)[index % len(part.values)])
            if isinstance(part, DirichletPolicy):
                return part.program(sites)
            return sites.sample(name, part)

        return tuple(site(name, part) for name, part in parts.items())

    def sample(self, key: Any, index: Any) -> Draw:
        """One run of the program, in JAX arrays."""
        probabilities, policy, start = self.program(Keyed(key), index)
        staged = None if policy is None else with_stages(policy)
        drawn: Any = self.layout.kernel(probabilities), probabilities, staged, start
        return Draw(*drawn)

    def draw(self, seed: SeedKey, index: Any) -> Draw:
        """The draw of this number, for a function that `map_draws` maps."""
        return self.sample(draw_key(seed, int(Stream.MODEL), index), index)


def bad_fit(message: str) -> Check:
    """A failed check of a model's fit, for a fault that has no figure."""
    return Check(None, "sampler", False, np.nan, np.nan, np.nan, message)


@dataclass(frozen=True, eq=False)
class Fitted:
    """The posterior. A `Recorded` part came from the user and is trusted.

    `groups` (for ArviZ) and `checks` come from a user's program or a `Dynamics`.
    """

    transitions: TransitionPosterior
    policy: Any  # a DirichletPolicy, Recorded, or None if it was not asked for
    start: DirichletRows | Recorded
    groups: tuple[tuple[str, xr.Dataset], ...] = ()
    checks: tuple[Check, ...] = ()

    @property
    def known(self) -> bool:
        """Whether the dynamics are the same in every draw."""
        return self.transitions.known

    @property
    def notes(self) -> list[str]:
        """The messages of the checks that failed."""
        return [check.message for check in self.checks if not check.passed]

    @cached_property
    def joint(self) -> Joint:
        """Its `transitions` may have impossible entries added at the end."""
        return Joint(self.transitions.layout, self.transitions.padded, self.policy, self.start)

    @cached_property
    def mean(self) -> Draw:
        staged: Any = None if self.policy is None else with_stages(self.policy.mean)
        return Draw(self.transitions.mean, self.transitions.rows.mean, staged, self.start.mean)

    def before_data(self) -> "Fitted":
        """The transitions and the policy without their counts."""
        policy = self.policy
        if isinstance(policy, DirichletPolicy):
            policy = policy.before_data()
        return Fitted(self.transitions.before_data(), policy, self.start)

    def draw(self, seed: int, index: int) -> Draw:
        """The draw of this number that `screen` plans in, in NumPy arrays."""
        with our_modes():
            drawn = jax.device_get(compiled_quickly(Joint.draw)(self.joint, seed_key(seed), index))
        return drawn._replace(
            probabilities=drawn.probabilities[: len(self.transitions.entries.row)]
        )
