"""Four ways to draw C, best and worst without this library's planner, for speed.py.

Each takes a workload and returns a function of the draw's number. None computes the guard, the
certificate or the checks, and none pays for fitting the prior.
"""

import warnings
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import sparse

from bayes_irl.data.counts import count_decisions, count_starts, count_transitions
from bayes_irl.dynamics.dirichlet.prior import learned_prior
from bayes_irl.dynamics.evidence import gather


class Workload:
    """Arrays over the pairs (s * A + a) and the outcomes, of which the first S go on."""

    def __init__(self, log, rewards, horizon):
        self.evidence, self.horizon = gather(log), horizon
        self.seen = count_transitions(log, self.evidence.space)
        self.states, self.actions = self.evidence.space.shape
        self.outcomes = len(self.evidence.space.next_state)
        self.reward = np.stack(list(rewards.values()), axis=-1).reshape(-1, len(rewards))
        self.uncovered = self.seen.visits.reshape(-1, 1) == 0
        self.choices = count_decisions(log)[0] + 1 / self.actions
        self.start = count_starts(log) / len(log.episodes)

    @cached_property
    def dense(self):
        alpha = np.full((len(self.reward), self.outcomes), 1 / self.outcomes)
        alpha[self.seen.entries.row, self.seen.entries.outcome] += self.seen.count
        return alpha

    @cached_property
    def prior(self):
        return learned_prior(self.seen, self.evidence)

    def sparse_draw(self, rng):
        """The library's own entries. The last column is "elsewhere"."""
        prior = self.prior
        first = np.flatnonzero(np.diff(prior.entries.row, prepend=-1))
        weight = rng.standard_gamma(prior.concentration + prior.count) + 1e-300
        weight /= np.add.reduceat(weight, first)[prior.entries.row]
        rows = weight, prior.entries.outcome, np.append(first, len(weight))
        return sparse.csr_array(rows, (len(first), self.outcomes + 1))

    def policy(self, rng):
        weight = rng.standard_gamma(self.choices) + 1e-300
        return weight / weight.sum(axis=1, keepdims=True)


def induct(work, moves, policy, xp=np):
    """C, best and worst by backward induction, with one product a stage for all four values."""
    values, shape = (
        xp.zeros((work.states, 4, work.reward.shape[1])),
        (work.states, work.actions, -1),
    )
    for _ in range(work.horizon):
        ahead = (moves @ values.reshape(work.states, -1)).reshape(-1, *values.shape[1:])
        low = xp.where(work.uncovered, xp.minimum(values[:, 2].min(axis=0), 0), ahead[:, 2])
        high = xp.where(work.uncovered, xp.maximum(values[:, 3].max(axis=0), 0), ahead[:, 3])
        expert = ((work.reward + ahead[:, 0]).reshape(shape) * policy[..., None]).sum(axis=1)
        optima = [(work.reward + q).reshape(shape).max(axis=1) for q in (ahead[:, 1], low, high)]
        values = xp.stack([expert, *optima], axis=1)
    return xp.tensordot(work.start, values[:, 1:] - values[:, :1], 1)


def dense_numpyro(work):
    @jax.jit
    def draw(key, alpha):
        one, other = jax.random.split(key)
        moves = dist.Dirichlet(alpha).sample(one)[:, : work.states]
        return induct(work, moves, dist.Dirichlet(work.choices).sample(other), jnp)

    alpha = jnp.asarray(work.dense)
    return lambda index: draw(jax.random.key(index), alpha).block_until_ready()


def dense_numpy(work):
    def draw(index):
        rng = np.random.default_rng(index)
        moves = rng.standard_gamma(work.dense) + 1e-300
        moves /= moves.sum(axis=1, keepdims=True)
        return induct(work, moves[:, : work.states], work.policy(rng))

    return draw


def sparse_quantecon(work):
    """C alone: DiscreteDP has no best or worst case. "Elsewhere" and the endings are sinks."""
    from quantecon.markov import DiscreteDP, backward_induction

    sinks = np.arange(work.states, work.outcomes + 1)
    state, action = np.divmod(np.arange(len(work.reward)), work.actions)
    pairs = np.append(state, sinks), np.append(action, 0 * sinks)
    stay = sparse.eye_array(work.outcomes + 1, format="csr")[sinks]
    warnings.filterwarnings("ignore", "infinite horizon")

    def draw(index):
        rng = np.random.default_rng(index)
        moves, policy = work.sparse_draw(rng), work.policy(rng)
        whole = sparse.csr_matrix(sparse.vstack([moves, stay]))
        optimal = [
            backward_induction(DiscreteDP(np.append(r, 0 * sinks), whole, 1, *pairs), work.horizon)[
                0
            ][0]
            for r in work.reward.T
        ]
        mix = sparse.csr_array((policy.ravel(), (state, np.arange(len(state)))))
        chain, pay, expert = (
            (mix @ moves)[:, : work.states],
            mix @ work.reward,
            0 * (mix @ work.reward),
        )
        for _ in range(work.horizon):
            expert = pay + chain @ expert
        return work.start @ (np.array(optimal).T[: work.states] - expert)

    return draw


def bare_arithmetic(work):
    """The gamma variates, and the products of four backward inductions. Nothing else."""
    values = np.ones((work.outcomes + 1, 4 * work.reward.shape[1]))
    moves = work.sparse_draw(np.random.default_rng(0))
    alpha = work.prior.concentration + work.prior.count

    def draw(index):
        moves.data = np.random.default_rng(index).standard_gamma(alpha) + 1e-300
        for _ in range(work.horizon):
            moves @ values

    return draw


ALL = {
    "(a) dense NumPyro": (dense_numpyro, 1),
    "(b) dense NumPy": (dense_numpy, 5),
    "(c) sparse QuantEcon": (sparse_quantecon, 10),
    "(d) NumPy gammas and SciPy products": (bare_arithmetic, 20),
}
