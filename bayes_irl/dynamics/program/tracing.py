"""Running a user's program: which sites it has, and their values. Call these under float64."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers
from numpyro.infer import init_to_uniform

from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import Counts
from bayes_irl.dynamics.program.program import Program, code_of

Values = dict[str, np.ndarray]
"""Sites by name, each with a leading axis of draws."""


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
class Bound:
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

    def _mapped(self, given: Callable[[Any], Any], inputs: Any, names: list[str]) -> Values:
        def run(one: Any) -> dict[str, Any]:
            trace = handlers.trace(given(one)).get_trace()
            return {name: trace[name]["value"] for name in names}

        found = jax.jit(lambda every: jax.lax.map(run, every))(inputs)
        return {name: np.asarray(found[name]) for name in names}

    def at(self, latent: Values, names: list[str]) -> Values:
        """The named sites in each draw of the latent ones."""
        with self.blamed():
            return self._mapped(lambda one: handlers.substitute(self, one), latent, names)

    def prior(self, keys: jax.Array, names: list[str]) -> Values | None:
        """The named sites in draws from the prior; None if that is improper."""
        with self.blamed():
            try:
                return self._mapped(lambda key: handlers.seed(self, key), keys, names)
            except NotImplementedError:
                return None
