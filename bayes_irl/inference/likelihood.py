"""The planner as a part for the user's own NumPyro program, and the fitted model as one."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jaxtyping import Float

from bayes_irl._util.compiled import compiled, our_modes
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.choice.agent import Agent
from bayes_irl.choice.model import ChoiceModel, log_prob
from bayes_irl.choice.situations import Situations
from bayes_irl.data.log import Log
from bayes_irl.inference.analysis import Analysis
from bayes_irl.inference.problem import Problem, environment_of
from bayes_irl.inference.specification import specify
from bayes_irl.planning.kernel import Kernel


def _in_float64(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A function of one vector, for a caller in any precision, and under any transformation.

    JAX may take a derivative or a batch long after the call, in the caller's own modes. So the rules
    for both enter ours again. A batch is a loop, since one of linear solves can deadlock XLA.
    """

    def ours(inner: Callable) -> Callable:
        def run(*arguments: Array) -> Array:
            with our_modes():
                found = inner(*(jnp.asarray(x, float) for x in arguments))
                return found.astype(arguments[0].dtype)

        batched = jax.custom_batching.custom_vmap(run)

        @batched.def_vmap
        def each(size: int, mapped: list[bool], *arguments: Array) -> tuple[Array, bool]:
            full = [
                x if own else jnp.broadcast_to(x, (size, *x.shape))
                for x, own in zip(arguments, mapped, strict=True)
            ]
            return jax.lax.map(lambda own: batched(*own), full), True

        return batched

    value, pulled = ours(function), ours(lambda x, cotangent: jax.vjp(function, x)[1](cotangent)[0])
    found = jax.custom_vjp(lambda x: value(x))
    found.defvjp(lambda x: (value(x), x), lambda x, cotangent: (pulled(x, cotangent),))
    return found


@compiled
def _decisions(
    agent: Agent, at: Situations, kernel: Kernel | None, cell: Array, theta: Array
) -> Array:
    utilities, _ = agent.utilities(theta, kernel, at, agent.first_guess)
    return jnp.append(log_prob(utilities, at.legal).ravel(), 0)[cell]


class Likelihood:
    """The log-probability of each logged decision under a logit expert, as a JAX function.

    It is the likelihood that `infer` fits, for use in your own NumPyro program.

    Args:
        expert: The expert's decisions, from `read_log`.
        reward: A formula in columns and parameters, or a JAX function, as for `infer`.
        parameters: The parameters' names.
        horizon: The number of decisions that the expert plans for.
        discount: Its discount, or the name of a parameter. Give this, `horizon` or both.
        temperature: The scale of its noise, or the name of a parameter.
        behavior: A second log, of any policy. It informs the transitions alone.
        legal: The actions that can be played, as a formula or an (S, A) mask.
        model: The model of the dynamics, as in `screen`. The expert plans in its mean.
    """

    def __init__(
        self,
        expert: Log,
        reward: Any,
        *,
        parameters: Any,
        horizon: int | None = None,
        discount: float | str | None = None,
        temperature: float | str = 1.0,
        behavior: Log | None = None,
        legal: Any = None,
        model: Any = None,
    ) -> None:
        given = {"horizon": horizon, "discount": discount, "temperature": temperature}
        spec = specify(
            expert, reward, parameters, behavior=behavior, legal=legal, model=model, **given
        )
        problem = Problem(environment_of(spec))
        cell = np.full(len(problem.log), problem.situations.legal.size)
        cell[problem.decisions] = problem.action * len(problem.moments.stage) + problem.moment
        with our_modes():
            parts = jax.device_put((problem.agent, problem.situations, problem.kernel, cell))
        self._names = spec.names
        self._log_prob = _in_float64(lambda theta: _decisions(*parts, theta))

    def log_prob(self, parameters: Mapping[str, Any]) -> Float[Array, " decision"]:
        """Each decision's, in the order of `log.to_frame()`. It works under `jit`, `vmap` and `grad`.

        A decision beyond the horizon gets 0. Survey weights are not applied.

        Args:
            parameters: One number for each parameter, by name.
        """
        if not isinstance(parameters, Mapping):
            raise InputError(f"log_prob takes a dictionary of values for {', '.join(self._names)}.")
        for name in self._names:
            if name not in parameters:
                raise InputError(
                    f"log_prob needs a value for {name!r}. {suggest(name, parameters)}"
                )
            if jnp.ndim(parameters[name]):
                raise InputError(f"{name!r} must be one number. For several, use jax.vmap.")
        return self._log_prob(jnp.stack([jnp.asarray(parameters[x], float) for x in self._names]))


@compiled
def _people(model: ChoiceModel, kernel: Kernel | None, values: Array) -> Array:
    point = model.priors.coordinate(values, jnp)
    return model.evaluate(point, kernel, model.first_guesses)[0].log_likelihood * model.panel.weight


def program_of(analysis: Analysis) -> Callable[[], None]:
    """The model at the mean dynamics. Its sites are in the order of a point's coordinates."""
    spec, model = analysis.spec, analysis.estimate.surface.model
    model = analysis.individuals(model) if spec.normal else model
    priors = {
        name: x.distribution for name, x in zip(spec.names, analysis.maximum.priors, strict=True)
    }
    scales = 1 / model.priors.slopes[:, 0]
    sites = dict(priors)
    if spec.normal:
        sites |= {
            f"{x}_sd": dist.HalfNormal(scales[len(priors) + at]) for at, x in enumerate(spec.vary)
        }
    for number in range(1, spec.types):
        sites |= {f"{name}_type_{number}": priors[name] for name in spec.vary}
    if len(rest := scales[len(sites) :]):
        sites["deviations" if spec.normal else "log_odds"] = dist.Normal(0, rest).to_event(1)
    with our_modes():
        parts = jax.device_put((model, analysis.problem.kernel))
    likelihood = _in_float64(lambda values: _people(*parts, values))

    def program() -> None:
        values = [jnp.ravel(numpyro.sample(name, prior)) for name, prior in sites.items()]
        found = likelihood(jnp.concatenate(values))
        numpyro.factor("decisions", jnp.where(jnp.isnan(found), -jnp.inf, found))

    return program
