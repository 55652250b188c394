"""Logs simulated from the posterior, to set beside the real one."""

from typing import Any

import numpy as np
from jaxtyping import Int

from bayes_irl.data.counts import Entries
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Draw
from bayes_irl.dynamics.simulation import Move, Sampler, dense_sampler, roll_out
from bayes_irl.rewards.returns import Episodes

_LONGER = 4  # a log that is never cut off may run this many times its longest episode


def cut_offs(played: Episodes, horizon: int | None, rng: np.random.Generator) -> np.ndarray:
    """When each episode would have been cut off. One that ended borrows a later time of another."""
    cut = np.sort(played.length[~played.ended])
    longest = int(played.length.max())
    never = (horizon or _LONGER * longest) if not len(cut) else longest
    later = np.searchsorted(cut, played.length)
    borrowed = np.append(cut, never)[rng.integers(later, np.maximum(len(cut), later + 1))]
    return np.where(played.ended, borrowed, played.length)


def mover(evidence: Evidence, entries: Entries, draw: Draw, rng: np.random.Generator) -> Move:
    stages, states, actions = entries.shape
    listed = Sampler(entries.row, entries.outcome, draw.probabilities)
    elsewhere = dense_sampler(_within(evidence.support.mask * draw.kernel.shared))

    def move(stage: Any, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        outcome = listed.sample(
            (np.minimum(stage, stages - 1) * states + state) * actions + action, rng
        )
        if (other := outcome == len(draw.kernel.shared)).any():
            outcome[other] = elsewhere.sample(evidence.support.group[state, action][other], rng)
        return outcome

    return move


def simulate(
    evidence: Evidence,
    entries: Entries,
    draw: Draw,
    lengths: Int[np.ndarray, " episode"],
    rng: np.random.Generator,
) -> Log:
    """Episodes of the draw's policy, each of at most the given length."""
    move = mover(evidence, entries, draw, rng)
    return roll_out(evidence.space, draw.start, draw.policy, move, lengths, rng)


def _within(weight: np.ndarray) -> np.ndarray:
    return weight / weight.sum(axis=1, keepdims=True)
