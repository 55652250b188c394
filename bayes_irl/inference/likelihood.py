"""The likelihood of a soft-optimal expert's decisions.

With Q the soft-optimal action values of the reward r(θ) at temperature T,

    log π(a | s) = Q(s, a) / T - log Σ_b exp(Q(s, b) / T),      ℓ(θ) = Σ n(s, a) log π(a | s).

The Fisher information, Σ n(s) π(a | s) ∇log π ∇log πᵀ, needs only first derivatives. Each group of
episodes may have its own θ. A *row* is a (stage, state) at which the expert decided.
"""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from threading import Lock
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
from scipy import sparse

from bayes_irl._util.compiled import AnyArray, compiled
from bayes_irl.data.log import episode_clusters
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.planning import planner
from bayes_irl.planning.kernel import Kernel
from bayes_irl.planning.noise import Logit
from bayes_irl.rewards.cells import Domain
from bayes_irl.rewards.parametric import ParametricTask, ParametricTerm, parametric_task

LARGEST_DISCOUNT = 0.999999
_ONE_AT_A_TIME = Lock()  # two batches of linear solves at once can deadlock XLA's thread pool
_FEW_ROWS = 256  # up to here every row is kept, so that logs of one problem share their programs


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Chooser:
    """A soft-optimal expert. `temperature` and `discount` name a parameter, or are the task's."""

    task: ParametricTask
    guess: Float[AnyArray, "1 state 1"]  # of the values, to start from when there is no horizon
    names: tuple[str, ...] = field(metadata={"static": True})
    temperature: str | None = field(metadata={"static": True})
    discount: str | None = field(metadata={"static": True})

    def log_policy(
        self, theta: Float[Array, " parameter"], kernel: Kernel
    ) -> tuple[Float[Array, "#stage state action"], Float[Array, "1 state 1"]]:
        """The log-probabilities, -inf where an action is not legal, and the first values."""
        values = dict(zip(self.names, theta, strict=True))
        task = self.task.at(values)
        if self.temperature is not None:
            task = replace(task, noise=Logit(values[self.temperature]))
        if self.discount is not None:
            most = LARGEST_DISCOUNT if task.horizon is None else 1.0
            # The slope survives the cap, or a discount that tends to 1 would seem to do nothing.
            excess = jax.lax.stop_gradient(jnp.maximum(values[self.discount] - most, 0))
            task = replace(task, discount=values[self.discount] - excess)
        planned = planner.plan(task, kernel, guess=self.guess, every_stage=True)
        return planner.log_policy(task, kernel, planned)[..., 0], planned[:1]


def make_chooser(
    terms: list[ParametricTerm],
    names: tuple[str, ...],
    domain: Domain,
    evidence: Evidence,
    *,
    discount: float | str,
    temperature: float | str,
) -> Chooser:
    task = parametric_task(
        [terms],
        domain,
        evidence.legal,
        evidence.support,
        discount=0.5 if isinstance(discount, str) else discount,
        temperature=1.0 if isinstance(temperature, str) else temperature,
    )
    free = (value if isinstance(value, str) else None for value in (temperature, discount))
    return Chooser(task, np.zeros((1, len(evidence.legal), 1)), names, *free)


class Rows(NamedTuple):
    """Where the expert decided, and what. Rows that only pad have no counts."""

    stage: Int[np.ndarray, " row"]
    state: Int[np.ndarray, " row"]
    legal: Bool[np.ndarray, "row action"]
    counts: Float[np.ndarray, "group row action"]


@dataclass(frozen=True, eq=False)
class Decisions:
    """The expert's decisions within the horizon. A *cell* is a flat (group, row, action)."""

    rows: Rows
    cell: Int[np.ndarray, " decision"]
    cluster: Int[np.ndarray, " decision"]
    by_episode: sparse.csr_array  # counts over (episode, cell)
    by_cluster: sparse.csr_array  # counts over (cluster, cell); no cluster is empty


def count_rows(
    evidence: Evidence, horizon: int | None, group: Int[np.ndarray, " episode"] | None = None
) -> Decisions:
    log, (states, actions) = evidence.expert, evidence.space.shape
    keep = log.stage < (horizon or np.inf)
    episode, place = log.episode[keep], (log.stage * bool(horizon) * states + log.state)[keep]
    places, every = np.unique(place), (horizon or 1) * states
    if every <= _FEW_ROWS:
        places = np.arange(every)
    step = 1 << max(len(places).bit_length() - 3, 0)
    stage, state = np.divmod(np.pad(places, (0, -len(places) % step), "edge"), states)
    group = np.zeros(len(log.episodes), int) if group is None else group
    shape = (int(group.max()) + 1, len(state), actions)
    cell = np.ravel_multi_index(
        (group[episode], places.searchsorted(place), log.action[keep]), shape
    )
    cluster = np.unique(episode_clusters(log)[episode], return_inverse=True)[1]
    counts = np.bincount(cell, minlength=np.prod(shape)).reshape(shape).astype(float)

    def by(unit: np.ndarray, units: int) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(cell)), (unit, cell)), shape=(units, counts.size))

    rows = Rows(stage, state, evidence.legal[state], counts)
    return Decisions(rows, cell, cluster, by(episode, len(group)), by(cluster, cluster.max() + 1))


class Likelihood(NamedTuple):
    """All that the compiled programs read. It is a pytree."""

    chooser: Chooser
    rows: Rows
    kernel: Kernel

    def at_rows(self, log_policy: Array) -> Float[Array, "row action"]:
        """The log-probabilities in the logged rows, with 0 where an action is not legal."""
        stage = jnp.minimum(self.rows.stage, len(log_policy) - 1)
        return jnp.where(self.rows.legal, log_policy[stage, self.rows.state], 0)

    def log_probabilities(
        self, theta: Float[Array, "group parameter"]
    ) -> Float[Array, "group row action"]:
        return _each(lambda own: self.at_rows(self.chooser.log_policy(own, self.kernel)[0]), theta)


def _each(function: Any, *arrays: Any) -> Any:
    """Over the groups. A single one needs no loop, which is slow to compile."""
    if len(arrays[0]) > 1:
        return jax.lax.map(lambda parts: function(*parts), arrays)
    return jax.tree.map(lambda found: found[None], function(*(array[0] for array in arrays)))


class Expansion(NamedTuple):
    """The log-likelihood around one θ for each group."""

    value: Float[np.ndarray, " group"]
    score: Float[np.ndarray, "group parameter"]
    information: Float[np.ndarray, "group parameter parameter"]
    log_probability: Float[np.ndarray, "group row action"]
    jacobian: Float[np.ndarray, "group row action parameter"]
    log_policy: Float[np.ndarray, "group #stage state action"]
    values: Float[np.ndarray, "group 1 state 1"]


@compiled
def _expand(likelihood: Likelihood, theta: Array) -> Expansion:
    def logged(own: Array) -> tuple:
        log_policy, values = likelihood.chooser.log_policy(own, likelihood.kernel)
        found = likelihood.at_rows(log_policy)
        return found, (found, log_policy, values)

    def of_group(own: Array, counts: Array) -> Expansion:
        jacobian, (found, *whole) = jax.jacfwd(logged, has_aux=True)(own)
        expected = counts.sum(axis=1, keepdims=True) * jnp.exp(found)
        slopes = jacobian.reshape(-1, len(own))
        information = slopes.T @ (expected.reshape(-1, 1) * slopes)
        value, score = counts.ravel() @ found.ravel(), counts.ravel() @ slopes
        return Expansion(value, score, information, found, jacobian, *whole)

    return _each(of_group, theta, likelihood.rows.counts)


def expand(likelihood: Likelihood, theta: Float[np.ndarray, "group parameter"]) -> Expansion:
    """Values are NaN where the reward is not finite, or the planner did not converge."""
    solves = likelihood.chooser.task.blank.horizon is None
    with jax.enable_x64(True), _ONE_AT_A_TIME if solves else nullcontext():
        return Expansion(*map(np.asarray, _expand(likelihood, theta)))
