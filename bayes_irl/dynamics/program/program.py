"""A user's NumPyro program, its settings, and its sites. Run it under `our_modes()`."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer import init_to_uniform

from bayes_irl._util.arguments import flag, number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import Counts

Values = dict[str, np.ndarray]
"""Sites by name, each with a leading axis of draws."""


def code_of(function: Callable) -> CodeType | None:
    inner = getattr(function, "func", function)  # of a functools.partial
    return getattr(inspect.unwrap(inner), "__code__", None)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A NumPyro program with NUTS's settings. A bare function as `model=` takes the defaults.

    Args:
        function: Takes a `Counts`, and records any of `transitions`, `policy` and `start`.
        warmup: Adaptation steps in each of the four chains.
        target_accept: Nearer 1, NUTS takes smaller steps and diverges less.
        max_tree_depth: A draw takes at most 2 to this power of gradient steps.
        dense_mass: Whether to learn the correlations between latent sites.
        samples: Draws of the latent sites, to use in place of NUTS: a NumPyro `MCMC` that has
            run, an ArviZ `idata`, or a mapping from site names to arrays over (draw, ...).
    """

    function: Callable[[Counts], Any]
    _: KW_ONLY
    warmup: int = 500
    target_accept: float = 0.9
    max_tree_depth: int = 10
    dense_mass: bool = False
    samples: Any = None

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise InputError(
                f"A program is a function, def program(data), and not {self.function!r}."
            )
        checked = {
            "dense_mass": flag(self.dense_mass, "dense_mass"),
            "warmup": whole_number(self.warmup, "warmup", least=0),
            "target_accept": number(self.target_accept, "target_accept", most=1, strict=True),
            "max_tree_depth": whole_number(self.max_tree_depth, "max_tree_depth", most=20),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        if (code := code_of(self.function)) is None:
            return f"NumPyro program {type(self.function).__name__}"
        file = Path(code.co_filename)
        unnamed = code.co_name == "program" and file.is_file()
        return f"NumPyro program {file.name if unnamed else code.co_name}"


class Site(NamedTuple):
    """`kind` is "latent", "observed" or "deterministic". An axis with no name has None."""

    kind: str
    value: np.ndarray  # at an arbitrary point
    axes: tuple[str | None, ...]
    discrete: bool


def _site(message: dict[str, Any]) -> Site:
    """Plates name the batch axes and `infer={"event_dims": ...}` the last ones, as in ArviZ."""
    value, sampled = np.asarray(message["value"]), message["type"] == "sample"
    axes: list[str | None] = [None] * value.ndim
    batch = value.ndim - (message["fn"].event_dim if sampled else 0)
    for plate in message.get("cond_indep_stack", ()):
        if batch + plate.dim >= 0 and value.shape[batch + plate.dim] == plate.size:
            axes[batch + plate.dim] = plate.name
    named = message.get("infer", {}).get("event_dims", ())
    for axis, name in zip(reversed(range(value.ndim)), reversed(named), strict=False):
        axes[axis] = name
    if not sampled:
        return Site("deterministic", value, tuple(axes), False)
    kind = "observed" if message["is_observed"] else "latent"
    return Site(kind, value, tuple(axes), kind == "latent" and message["fn"].support.is_discrete)


@dataclass(frozen=True, eq=False)
class BoundProgram:
    """A program with its data."""

    program: Program
    data: Counts

    def __call__(self) -> None:
        self.program.function(self.data)

    def error(self, fault: str) -> InputError:
        return InputError(f"{self.program}: {fault}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Say which line of the user's code failed, in place of a traceback through JAX."""
        try:
            yield
        except Exception as error:
            home = getattr(code_of(self.program.function), "co_filename", None)
            own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == home]
            place = f" in {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
            said = str(error).partition("\n")[0].rstrip(".")
            mend = "It is called as program(data), with a birl.Counts."
            if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
                mend = "On sampled values, use jax.numpy in place of NumPy and Python's if."
            raise self.error(f"{type(error).__name__}{place}: {said}. {mend}") from error

    def sites(self) -> dict[str, Site]:
        started = handlers.substitute(handlers.seed(self, 0), substitute_fn=init_to_uniform)
        with self.blamed():
            trace = handlers.trace(started).get_trace()
            kinds = ("sample", "deterministic")
            found = {name: _site(site) for name, site in trace.items() if site["type"] in kinds}
        for name, site in trace.items():
            if site["type"] == "param" and site["value"] is site["args"][0]:
                raise self.error(
                    f"nothing here fits the numpyro.param {name!r}, so it would keep its first "
                    "value. Give it a prior with numpyro.sample, or fix its value with "
                    "handlers.substitute(program, fitted_params)."
                )
        return found

    def at(self, latent: Values, names: list[str]) -> tuple[Values, Values]:
        """In each draw of the latent sites, the named sites and each latent one's log density."""

        def run(one: Values) -> tuple[dict, dict]:
            trace = handlers.trace(handlers.substitute(self, one)).get_trace()
            densities = {name: trace[name]["fn"].log_prob(one[name]).sum() for name in one}
            return _values(trace, names), densities

        with self.blamed():
            return _mapped(run, latent)

    def prior(self, keys: jax.Array, names: list[str]) -> Values | None:
        """The named sites in draws from the prior; None if that is improper."""

        def run(key: jax.Array) -> dict:
            return _values(handlers.trace(handlers.seed(self, key)).get_trace(), names)

        with self.blamed():
            try:
                return _mapped(run, keys)
            except NotImplementedError:
                return None


def _values(trace: dict[str, Any], names: list[str]) -> dict[str, jax.Array]:
    return {name: jnp.asarray(trace[name]["value"]) for name in names}


def _mapped(run: Callable, inputs: Any) -> Any:
    return jax.device_get(jax.jit(partial(jax.lax.map, run))(inputs))
