"""A grid on which a move slips to either side, with one probability everywhere.

It fits a robot or a game whose map you know and whose reliability you do not. Cells are numbered
row by row, so read the log with `states=range(cells)`. Actions 0 to 3 go left, down, right and up,
as in Gymnasium's FrozenLake, and a wall blocks a move. A cell that the log shows solely as an
ending ends the process.
"""

import math

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayes_irl as birl

MOVES = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])


def program(data: birl.Counts, width: int | None = None) -> None:
    """The grid is square unless `width` is given."""
    cells = len(data.states)
    width = width or math.isqrt(cells)
    row, column = np.divmod(np.arange(cells)[:, None, None], width)
    move = MOVES[(np.arange(4)[:, None] + [0, -1, 1]) % 4]  # ahead, then to each side
    row = np.clip(row + move[..., 0], 0, cells // width - 1)
    successors = row * width + np.clip(column + move[..., 1], 0, width - 1)

    slip = numpyro.sample("slip", dist.Beta(1, 1))
    probability = jnp.stack([1 - slip, slip / 2, slip / 2])
    fits = successors[data.state, data.action] == data.next_state[:, None]
    numpyro.factor("moves", data.count @ jnp.log(fits @ probability))

    numpyro.deterministic("successors", successors)
    numpyro.deterministic("transitions", probability * np.ones(successors.shape))
