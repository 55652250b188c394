"""The log-likelihood of each logged episode, for cross-validation."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jaxtyping import Float

from bayes_irl._util.arviz_data import by_chain
from bayes_irl._util.compiled import compiled, our_modes
from bayes_irl.data.log import has_outcome
from bayes_irl.dynamics.dirichlet.guesses import SparseVector
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.planning.kernel import take
from bayes_irl.rewards.cells import classes

_TINY = np.finfo(float).tiny  # an event that a model rules out costs 708 nats, not infinity
_LEAST_SIZE = 512


def _padded(array: np.ndarray, fill: int = 0) -> np.ndarray:
    """Lengthened to a power of two, so that similar logs share a compiled draw."""
    extra = max(_LEAST_SIZE, 1 << len(array).bit_length()) - len(array)
    return np.concatenate([array, np.full((extra, *array.shape[1:]), fill, array.dtype)])


def _distinct_moves(evidence: Evidence, fitted: Fitted) -> tuple[np.ndarray, ...]:
    """Each distinct transition's two entries and their weights; each logged one's kind and episode.

    Its probability is its own entry's, plus its share of the entry "elsewhere".
    """
    log, space, entries = evidence.pooled, evidence.space, fitted.transitions.entries
    outcomes, stage = len(space.next_state), log.stage * (entries.shape[0] > 1)
    moved = np.flatnonzero(has_outcome(log) & (stage < entries.shape[0]))
    outcome = space.outcome(log.next_state[moved], log.terminated[moved])
    row = np.ravel_multi_index((stage[moved], log.state[moved], log.action[moved]), entries.shape)
    kinds = classes(len(moved), [row, outcome])
    row, outcome, first = row[kinds.first], outcome[kinds.first], moved[kinds.first]

    cell = entries.row * (outcomes + 1) + entries.outcome
    place = SparseVector(np.sort(cell), np.argsort(cell))
    found = [place.get(row * (outcomes + 1) + which, -1) for which in (outcome, outcomes)]
    entry, shared = np.stack(found, axis=1), fitted.transitions.layout.empty.shared
    group = evidence.support.group[log.state[first], log.action[first]]
    share = shared[outcome] / (evidence.support.mask @ shared)[group]
    weight = np.stack([np.ones(len(share)), share], axis=1) * (entry >= 0)
    return np.maximum(entry, 0), weight, kinds.of, log.episode[moved]


@jax.tree_util.register_pytree_node_class
class EpisodeLikelihood:
    """Both logs' transitions and the expert's decisions, given each episode's first state.

    Episodes are numbered through the expert's log and then the behavior log. This is a pytree, and
    `log_prob` is pure JAX, for use inside a compiled draw.
    """

    def __init__(self, evidence: Evidence, fitted: Fitted, horizon: int | None) -> None:
        self.episodes, expert = len(evidence.pooled.episodes), evidence.expert
        entry, weight, move, moved_in = _distinct_moves(evidence, fitted)
        decided, shape = expert.stage < (horizon or np.inf), fitted.mean.policy.shape
        place = np.minimum(expert.stage, shape[0] - 1), expert.state, expert.action
        cell, choice = np.unique(np.ravel_multi_index(place, shape)[decided], return_inverse=True)
        event = np.append(move, len(_padded(entry)) + choice)
        episode = np.append(moved_in, expert.episode[decided])
        self.arrays: tuple = (
            _padded(weight),
            *(_padded(index.astype(np.int32)) for index in (entry, cell, event)),
            _padded(episode.astype(np.int32), self.episodes),  # which the sum drops
        )

    def log_prob(
        self, probabilities: Float[Any, " entry"], policy: Float[Any, "#stage state action"]
    ) -> Float[Array, " episode"]:
        """In a draw with these `probabilities` and this `policy`."""
        weight, entry, cell, event, episode = self.arrays
        moves = (take(probabilities, entry) * weight).sum(axis=1)
        logs = jnp.log(jnp.maximum(jnp.append(moves, take(policy.ravel(), cell)), _TINY))
        return jax.ops.segment_sum(take(logs, event), episode, self.episodes)

    def of(self, probabilities: Any, policy: Any) -> Float[np.ndarray, " episode"]:
        """`log_prob`, from the host."""
        with our_modes():
            return np.asarray(_log_prob(self, probabilities, policy))

    def tree_flatten(self) -> tuple[tuple, int]:
        return self.arrays, self.episodes

    @classmethod
    def tree_unflatten(cls, episodes: int, arrays: tuple) -> Self:
        own = cls.__new__(cls)
        own.episodes, own.arrays = episodes, tuple(arrays)
        return own


_log_prob = compiled(EpisodeLikelihood.log_prob)


def likelihood_group(values: Float[np.ndarray, "draw episode"]) -> xr.Dataset:
    return by_chain({"log": (("episode",), values)}, {"episode": np.arange(values.shape[1])})
