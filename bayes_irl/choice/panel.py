"""The expert's decisions, counted by person. A *person* is a cluster, or else an episode."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

_WIDTHS = (1, 2, 4, 8, 12, 16, 24, 32, 48)
_CHUNK_COST = 2  # in entries


def step_for(size: int) -> int:
    """Sizes are padded to multiples of this, so that similar logs share compiled programs."""
    return 1 << max(size.bit_length() - 4, 0)


class Panel(NamedTuple):
    """An *entry* counts one person's decisions at one moment. A chunk holds one person's entries.

    Survey weights have a mean of 1. `weight` is a person's mean, and `counts` are relative to that.
    """

    moment: Int[np.ndarray, "chunk entry"]
    counts: Float[np.ndarray, "action chunk entry"]
    person: Int[np.ndarray, " chunk"]
    weight: Float[np.ndarray, " person"]

    def by_person(self, chunks: Float[Array, "chunk *rest"]) -> Float[Array, "person *rest"]:
        return jax.ops.segment_sum(chunks, self.person, len(self.weight), indices_are_sorted=True)

    def totals(self, moments: int) -> Float[np.ndarray, "action moment"]:
        """The weighted counts, over all people."""
        weighted = self.counts * self.weight[self.person, None]
        return np.array([np.bincount(self.moment.ravel(), x.ravel(), moments) for x in weighted])

    def entries(self, person: np.ndarray, moment: np.ndarray) -> Int[np.ndarray, " decision"]:
        """Where some of the panel's decisions lie among its flattened entries."""
        moments, used = self.moment.max() + 1, np.flatnonzero(self.counts.any(axis=0))
        keys = (self.person[:, None] * moments + self.moment).ravel()[used]
        return used[keys.searchsorted(person * moments + moment).clip(0, len(used) - 1)]

    def at_entries(self, table: Float[Array, "*lead moment"]) -> Float[Array, "*lead chunk entry"]:
        return jnp.take(table, self.moment, axis=-1, mode="clip")


def make_panel(
    person: Int[np.ndarray, " decision"],
    moment: Int[np.ndarray, " decision"],
    action: Int[np.ndarray, " decision"],
    weight: Float[np.ndarray, " decision"],
    actions: int,
) -> Panel:
    """Every person has a decision."""
    moments = moment.max() + 1
    keys, entry = np.unique(person * moments + moment, return_inverse=True)
    owner, length = keys // moments, np.bincount(keys // moments)
    width = min(_WIDTHS, key=lambda width: (-(-length // width)).sum() * (width + _CHUNK_COST))
    chunks = -(-length // width)
    rank = np.arange(len(keys)) - (length.cumsum() - length)[owner]
    place = (chunks.cumsum() - chunks)[owner] * width + rank
    of_chunk = np.repeat(np.arange(len(length)), chunks)
    of_chunk = np.pad(of_chunk, (0, -len(of_chunk) % step_for(len(of_chunk))), "edge")
    size = len(of_chunk) * width
    own = np.bincount(person, weight) / np.bincount(person)
    relative = np.divide(weight, own[person], out=np.ones(len(weight)), where=own[person] > 0)
    counts = np.bincount(action * size + place[entry], relative, actions * size)
    at = np.zeros(size, int)
    at[place] = keys % moments
    return Panel(at.reshape(-1, width), counts.reshape(actions, -1, width), of_chunk, own)
