"""The planner as a part for the user's own NumPyro program, and the fitted model as one.

The planner needs float64, and the user's program may be in float32. JAX takes derivatives, batches
and compiles long after a call, in the caller's own modes. So the planner is wrapped in a primitive,
and each of its rules makes a new function that runs in our modes again.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Float

from bayes_irl._util.compiled import compiled, our_modes
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.choice.agent import Agent
from bayes_irl.choice.model import ChoiceModel, log_prob
from bayes_irl.choice.situations import Situations
from bayes_irl.data.log import Log
from bayes_irl.inference.analysis import Analysis
from bayes_irl.inference.problem import ChoiceProblem, environment_of
from bayes_irl.inference.specification import specify
from bayes_irl.inference.workflow import with_blank_sites
from bayes_irl.planning.kernel import Kernel

Function = Callable[..., Sequence[Array]]
"""From arrays of floats to a list of them."""


def _run(*arguments: Array, function: Function) -> list[Array]:
    with our_modes():
        found = function(*(jnp.asarray(x, float) for x in arguments))
        return [x.astype(arguments[0].dtype) for x in found]


def _shapes(*arguments: Any, function: Function) -> list[Any]:
    given = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arguments]
    found = jax.eval_shape(partial(_run, function=function), *given)
    return [jax.core.ShapedArray(x.shape, x.dtype) for x in found]


def _lowered(context: Any, *arguments: Any, function: Function) -> Any:
    with our_modes():
        return mlir.lower_fun(partial(_run, function=function))(context, *arguments)


def _forward(primals: Any, tangents: Any, *, function: Function) -> tuple[Any, Any]:
    def derivative(*both: Array) -> Sequence[Array]:
        return jax.jvp(function, both[: len(both) // 2], both[len(both) // 2 :])[1]

    tangents = map(ad.instantiate_zeros, tangents)
    value = _in_our_modes.bind(*primals, function=function)
    return value, _in_our_modes.bind(*primals, *tangents, function=derivative)


def _transposed(cotangents: Any, *arguments: Any, function: Function) -> list[Any]:
    """The function is linear in the arguments that have no value."""
    linear = [ad.is_undefined_primal(x) for x in arguments]
    shapes = [x.aval.shape for x in arguments if ad.is_undefined_primal(x)]
    known = [x for x in arguments if not ad.is_undefined_primal(x)]

    def pulled_back(*given: Array) -> Sequence[Array]:
        def of_linear(*free: Array) -> list[Array]:
            fixed, varied = iter(given), iter(free)
            return list(function(*(next(varied if own else fixed) for own in linear)))

        pull = jax.vjp(of_linear, *map(jnp.zeros, shapes))[1]
        return pull(list(given[len(linear) - len(shapes) :]))

    cotangents = map(ad.instantiate_zeros, cotangents)
    found = iter(_in_our_modes.bind(*known, *cotangents, function=pulled_back))
    return [next(found) if own else None for own in linear]


def _batched(arguments: Any, axes: Any, *, function: Function) -> tuple[Any, list[int]]:
    """A batch is a loop, since one of linear solves can deadlock XLA."""

    def looped(*given: Array) -> Sequence[Array]:
        pairs = list(zip(given, axes, strict=True))

        def one(at: Array) -> Sequence[Array]:
            return function(*(x if axis is None else x.take(at, axis) for x, axis in pairs))

        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        return jax.lax.map(one, jnp.arange(size))

    found = _in_our_modes.bind(*arguments, function=looped)
    return found, [0] * len(found)


_in_our_modes = Primitive("bayes_irl_planner")
_in_our_modes.multiple_results = True
_in_our_modes.def_impl(_run)
_in_our_modes.def_abstract_eval(_shapes)
mlir.register_lowering(_in_our_modes, _lowered)
ad.primitive_jvps[_in_our_modes] = _forward
ad.primitive_transposes[_in_our_modes] = _transposed
batching.primitive_batchers[_in_our_modes] = _batched


def _in_float64(function: Callable[..., Array], *parts: Any) -> Callable[[Array], Array]:
    """`function(*parts, x)`, for a caller in any precision and under any transformation."""
    with our_modes():
        parts = jax.device_put(parts)

    def whole(x: Array) -> list[Array]:
        return [function(*parts, x)]

    return lambda x: _in_our_modes.bind(x, function=whole)[0]


@compiled
def _decisions(
    agent: Agent, at: Situations, kernel: Kernel | None, cell: Array, theta: Array
) -> Array:
    utilities, _ = agent.utilities(theta, kernel, at, jnp.asarray(agent.first_guess))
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

    @jax.core.eval_context()  # it may be made inside a function that JAX traces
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
        spec = specify(
            expert, reward, parameters, horizon=horizon, discount=discount,
            temperature=temperature, behavior=behavior, legal=legal, model=model,
        )  # fmt: skip
        problem = ChoiceProblem(environment_of(spec))
        cell = np.full(len(problem.log), problem.situations.legal.size)
        cell[problem.decisions] = problem.action * len(problem.moments.stage) + problem.moment
        self._names = spec.names
        self._log_prob = _in_float64(
            _decisions, problem.agent, problem.situations, problem.kernel, cell
        )

    def log_prob(self, parameters: Mapping[str, Any]) -> Float[Array, " decision"]:
        """Each decision's, in the order of `log.to_frame()`.

        It works under `jit`, `vmap`, `grad`, `jacfwd` and `hessian`. It plans in float64, and
        answers in your own precision. A decision beyond the horizon gets 0, and survey weights are
        not applied.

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


@jax.core.eval_context()
def program_of(analysis: Analysis) -> Callable[[], None]:
    """The model as written, at the mean dynamics. A parameter's site means what `table` does."""
    spec, model = analysis.spec, analysis.estimate.surface.model
    priors = {
        name: prior.distribution
        for name, prior in zip(spec.names, analysis.maximum.priors, strict=True)
    }
    if spec.normal:
        sample = partial(_sample_normal, analysis, priors)
        model = analysis.individuals(with_blank_sites(model))
    else:
        sample = partial(_sample_types, analysis, priors)
    likelihood = _in_float64(_people, model, analysis.problem.kernel)

    def program() -> None:
        found = likelihood(jnp.concatenate([jnp.ravel(part) for part in sample()]))
        numpyro.factor("decisions", jnp.where(jnp.isnan(found), -jnp.inf, found))

    return program


def _sample_types(analysis: Analysis, priors: dict[str, dist.Distribution]) -> list[Any]:
    """The parts of a point, as `Types` has them. People who are alike are of one type."""
    spec, model = analysis.spec, analysis.estimate.surface.model
    values = {
        name: numpyro.sample(f"{name}_type", prior.expand((spec.types,)).to_event())
        if name in spec.vary
        else numpyro.sample(name, prior)
        for name, prior in priors.items()
    }
    if spec.types == 1:
        return list(values.values())
    features, weight = model.population.features, model.panel.weight
    prior = dist.Normal(0, 1 / model.priors.slopes[-1, 0])
    odds = numpyro.sample("log_odds", prior.expand((features.shape[1], spec.types - 1)).to_event())
    shares = jax.nn.softmax(features @ jnp.pad(odds, ((0, 0), (1, 0))))
    share = weight / weight.sum() @ jnp.broadcast_to(shares, (len(weight), spec.types))
    numpyro.deterministic("share", share)
    for name in spec.vary:
        numpyro.deterministic(name, share @ values[name])
    first = [jnp.ravel(own)[0] for own in values.values()]
    return [*first, jnp.column_stack([values[name][1:] for name in spec.vary]), odds]


def _sample_normal(analysis: Analysis, priors: dict[str, dist.Distribution]) -> list[Any]:
    """The parts of a point, as `Individuals` has them: centres, spreads and standard deviates."""
    spec, model = analysis.spec, analysis.estimate.surface.model
    centres = [numpyro.sample(name, prior) for name, prior in priors.items()]
    widest = 1 / model.priors.slopes[len(centres) :, 0]
    spreads = [
        numpyro.sample(f"{name}_sd", dist.HalfNormal(scale))
        for name, scale in zip(spec.vary, widest, strict=True)
    ]
    shape = len(model.panel.weight), len(spec.vary)
    deviations = numpyro.sample("deviations", dist.Normal().expand(shape).to_event())
    with jax.numpy_rank_promotion("allow"):
        for at, position in enumerate(spec.varying):
            link = model.priors.take([position])
            own = link.coordinate(centres[position], jnp) + spreads[at] * deviations[:, at]
            numpyro.deterministic(f"{spec.vary[at]}_group", link.value(own, jnp))
    return [*centres, *spreads, deviations]
