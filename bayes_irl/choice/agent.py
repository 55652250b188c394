"""The agent: from a reward's parameters to the values of its actions.

    Q(s, x, a) = r(s, x, a) + γ Σ P(s' | s, a) V(s'),        V(s) = E_x emax_a Q(s, x, a),

where x are the covariates. An agent who does not look ahead plans nothing: Q is r.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayes_irl._util.errors import InputError
from bayes_irl.choice.noise import Averaged, noise_of
from bayes_irl.choice.situations import Observables, Payoff, Situations
from bayes_irl.planning import planner
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.task import Task
from bayes_irl.rewards.formulas import Arguments
from bayes_irl.rewards.parametric import ParametricTask, parametric_task
from bayes_irl.rewards.task import Support

LARGEST_DISCOUNT = 0.999999
_TEMPERATURE, _DISCOUNT = " temperature", " discount"  # names that no parameter can have

Theta = Float[Array, " parameter"]
Guess = Float[Array, "#context 1 state 1"]
"""The values at the first stage. With no horizon, the next plan starts from them."""


def static(default: Any = None) -> Any:
    """A field of a pytree that is part of the compiled program."""
    return field(default=default, metadata={"static": True})


def each(function: Callable, arguments: Any, *, solves: bool) -> Any:
    """`vmap`, or a loop if the function `solves` linear systems: a batch of those can deadlock."""
    if len(jax.tree.leaves(arguments)[0]) == 1:
        found = function(jax.tree.map(lambda part: part[0], arguments))
        return jax.tree.map(lambda part: part[None], found)
    return jax.lax.map(function, arguments) if solves else jax.vmap(function)(arguments)


def expected_rewards(
    task: Task, kernel: Kernel | None
) -> Float[Array, "#stage action state reward"]:
    """Each pair's mean reward. Without a `kernel`, none may depend on the outcome."""
    if kernel is None:
        return task.pair
    stages = max(len(task.pair), len(task.arrival), len(kernel.probability))
    task, none = replace(task, horizon=stages), jnp.zeros((stages, *task.pair.shape[2:]))
    return planner.action_values(task, kernel, none)


class Outlook(NamedTuple):
    """The covariates' terms as a planner expects them: by context and stage, or and sample."""

    steady: Situations
    fresh: Situations | None
    weight: Float[np.ndarray, " sample"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Agent:
    """`temperature` and `discount` each name a parameter, or one of the `constants`."""

    task: ParametricTask
    outlook: Outlook | None  # None if the agent does not look ahead
    constants: dict[str, float]
    names: tuple[str, ...] = static()
    temperature: str = static()
    discount: str = static()
    contexts: int = static()

    @property
    def solves(self) -> bool:
        return self.outlook is not None and self.task.blank.horizon is None

    @property
    def first_guess(self) -> np.ndarray:
        return np.zeros((self.contexts, 1, self.task.blank.pair.shape[2], 1))

    def named(self, theta: Theta) -> dict[str, Any]:
        return {**self.constants, **dict(zip(self.names, theta, strict=True))}

    def utilities(
        self, theta: Theta, kernel: Kernel | None, at: Situations, guess: Guess, shape: Any = None
    ) -> tuple[Float[Array, "action moment state"], Guess]:
        """Q over the temperature, and a guess for the next call. `shape` is the noise's."""
        values = self.named(theta)
        task = self.task.at(values)
        if self.outlook is None:
            table = expected_rewards(task, kernel)[None]
        else:
            table, guess = self._planned(task, values, kernel, guess, shape)
        found = at.looked_up(table[..., 0]) + at.total(0, values)
        return jnp.where(at.legal, found, 0) / values[self.temperature], guess

    def _planned(
        self, task: Task, values: Arguments, kernel: Any, guess: Guess, shape: Any
    ) -> tuple[Float[Array, "context #stage action state 1"], Guess]:
        """The action values, less the covariates' terms of the present decision."""
        assert self.outlook is not None
        steady, fresh, weight = self.outlook
        discount = values[self.discount]
        if self.discount in self.names and task.horizon is None:
            # The slope survives the cap, or a discount that tends to 1 would seem to do nothing.
            discount -= jax.lax.stop_gradient(jnp.maximum(discount - LARGEST_DISCOUNT, 0))
        task = replace(task, discount=discount, noise=noise_of(values[self.temperature], shape))
        if fresh is not None:
            kernel = kernel._replace(layers=None)

        def by_context(at: Situations) -> list[Array]:
            """The reward and what is legal, over (context, action, stage or sample, state)."""
            shape = len(at.legal), self.contexts, -1, at.legal.shape[-1]
            return [
                x.reshape(shape).swapaxes(0, 1)
                for x in (at.total(0, values), jnp.asarray(at.legal))
            ]

        def plan(own: tuple) -> tuple[Array, Array]:
            (reward, legal), sampled, start = own
            size = task.size + jax.lax.stop_gradient(abs(reward).max())
            pair = task.pair + reward.swapaxes(0, 1)[..., None]
            full = replace(task, pair=pair, size=size, allowed=legal[None, :, 0])
            if sampled is not None:
                full = replace(
                    full, noise=Averaged(task.noise, sampled[0], sampled[1], jnp.asarray(weight))
                )
            found = planner.plan(full, kernel, guess=start, every_stage=True)
            return planner.action_values(task, kernel, found), found[:1]

        arguments = by_context(steady), fresh and by_context(fresh), guess
        table, found = each(plan, arguments, solves=self.solves)
        return table, jax.lax.stop_gradient(found)


def make_agent(
    reward: Payoff,
    names: tuple[str, ...],
    seen: Observables,
    support: Support,
    *,
    discount: float | str,
    temperature: float | str,
) -> Agent:
    domain = seen.domain
    fixed = 0.5 if isinstance(discount, str) else discount
    task = parametric_task([reward.table], domain, seen.allowed, support, discount=fixed)
    constants = {}
    if not isinstance(temperature, str):
        constants[_TEMPERATURE], temperature = temperature, _TEMPERATURE
    looks_ahead = len(domain.space.next_state) > 1 and discount != 0 and domain.horizon != 1
    if not isinstance(discount, str):
        constants[_DISCOUNT], discount = task.blank.discount, _DISCOUNT
    outlook, contexts = None, 1
    if looks_ahead:
        outlook, contexts = _outlook(reward, seen), len(seen.contexts.first)
    return Agent(task, outlook, constants, names, temperature, discount, contexts)


def _outlook(reward: Payoff, seen: Observables) -> Outlook:
    stage = set(seen.domain.on("stage"))
    fresh = [part for part in reward.parts if part.reads & seen.fresh.columns.keys()]
    steady = [part for part in reward.parts if not part.reads & seen.fresh.columns.keys()]
    if any(part.reads & stage for part in fresh):
        raise InputError(
            "reward has a term in both stage and a covariate that changes within episodes. Count "
            "the stage in a state column, or write the term as a sum."
        )
    stages = seen.domain.horizon if any(part.reads & stage for part in steady) else 1
    sampled = seen.situations(seen.grid(1, True), [fresh]) if seen.fresh.columns else None
    usual = seen.situations(seen.grid(stages or 1, False), [steady])
    if sampled is not None:  # the samples say what is legal
        usual = usual._replace(legal=np.broadcast_to(seen.allowed.T[:, None], usual.legal.shape))
    return Outlook(usual, sampled, seen.fresh.weight)
