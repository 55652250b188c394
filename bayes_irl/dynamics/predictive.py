"""Predictions from the posterior: whole logs, and the logged visits with new outcomes.

`decisions` is how often the expert takes each action in each state. `arrivals` is how often each
action has each outcome, over both logs.
"""

from typing import Any

import numpy as np
import xarray as xr
from jax import Array
from jaxtyping import Float, Int

from bayes_irl._util.arviz_data import by_chain
from bayes_irl.data.counts import Entries, count_decisions, count_transitions
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import Evidence, coordinate, outcome_coordinate
from bayes_irl.dynamics.joint import Draw, Fitted
from bayes_irl.dynamics.simulation import Move, Sampler, dense_sampler, roll_out
from bayes_irl.rewards.task import Episodes
from bayes_irl.uncertainty.draws import Stream, generator, map_draws, seed_key
from bayes_irl.uncertainty.rows import round_size

_LONGER = 4  # a log that is never cut off may run this many times its longest episode
REPLICATES = 40
_MOST_CELLS = 50_000  # of `decisions`; beyond it, the most visited states are kept


def cut_offs(played: Episodes, horizon: int | None, rng: np.random.Generator) -> np.ndarray:
    """When each episode would have been cut off. One that ended borrows a later time of another."""
    cut = np.sort(played.length[~played.ended])
    longest = int(played.length.max())
    never = (horizon or _LONGER * longest) if not len(cut) else longest
    later = np.searchsorted(cut, played.length)
    borrowed = np.append(cut, [never])[rng.integers(later, np.maximum(len(cut), later + 1))]
    return np.where(played.ended, borrowed, played.length)


def mover(evidence: Evidence, entries: Entries, draw: Draw, rng: np.random.Generator) -> Move:
    stages, states, actions = entries.shape
    listed = Sampler(entries.row, entries.outcome, draw.probabilities)
    weight = evidence.support.mask * draw.kernel.shared
    elsewhere = dense_sampler(weight / weight.sum(axis=1, keepdims=True))

    def move(stage: Any, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        row = (np.minimum(stage, stages - 1) * states + state) * actions + action
        outcome = listed.sample(row, rng)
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


def _arrivals(
    evidence: Evidence, entries: Entries, count: Int[np.ndarray, " entry"]
) -> Int[np.ndarray, "action outcome"]:
    """Without the counts of "elsewhere"."""
    actions = len(evidence.space.actions)
    table = np.zeros((actions, len(evidence.space.next_state) + 1), int)
    np.add.at(table, (entries.row % actions, entries.outcome), count)
    return table[:, :-1]


def _logged_part(shared: tuple, number: Array) -> tuple[Array, Array]:
    """One draw's probabilities of the logged pairs' outcomes, and its policy in logged states."""
    joint, seed, indices, entry, stage, state = shared
    draw = joint.draw(seed, indices[number])
    return draw.probabilities[entry], draw.policy[stage.clip(max=len(draw.policy) - 1), state]


def _drawn_arrivals(
    evidence: Evidence,
    entries: Entries,
    probabilities: Float[np.ndarray, " entry"],
    shared: Float[np.ndarray, " outcome"],
    visits: Int[np.ndarray, "#stage state action"],
    rng: np.random.Generator,
) -> Int[np.ndarray, "action outcome"]:
    rows, first, member = np.unique(entries.row, return_index=True, return_inverse=True)
    rank = np.arange(len(member)) - first[member]
    table = np.zeros((len(rows), rank.max(initial=0) + 1))
    table[member, rank] = np.minimum(probabilities, 1)  # sums may round above 1
    count = rng.multinomial(visits.ravel()[rows], table)[member, rank]
    arrivals = _arrivals(evidence, entries, count)
    for entry in np.flatnonzero(count * (entries.outcome == arrivals.shape[1])):
        _, state, action = np.unravel_index(entries.row[entry], entries.shape)
        weight = evidence.support.mask[evidence.support.group[state, action]] * shared
        arrivals[action] += rng.multinomial(count[entry], weight / weight.sum())
    return arrivals


def predictive_groups(
    evidence: Evidence,
    fitted: Fitted,
    prior: Fitted | None,
    horizon: int | None,
    draws: int,
    seed: int,
    *,
    arrivals: bool = True,
) -> list[tuple[str, xr.Dataset]]:
    """The observed counts, and their replicates from the posterior and from the prior, if any."""
    if fitted.policy is None:
        return []
    space, stages = evidence.space, fitted.transitions.entries.shape[0]
    seen = count_transitions(evidence.pooled, space, stages if stages > 1 else None)
    made = count_decisions(evidence.expert, horizon, by_stage=horizon is not None)
    most = max(_MOST_CELLS // len(space.actions), 1)
    states = np.sort(np.argsort(-made.sum(axis=(0, 2)), kind="stable")[:most])
    made, visits = made[:, states], seen.visits * arrivals
    stage, state = made.sum(axis=2).nonzero()
    coords = {"state": coordinate(space.states)[states], "action": coordinate(space.actions)}
    observed = {"decisions": (("state", "action"), made.sum(axis=0))}
    if arrivals:
        coords["outcome"] = outcome_coordinate(space)[:-1]
        observed["arrivals"] = ("action", "outcome"), _arrivals(evidence, seen.entries, seen.count)

    def replicated(source: Fitted, indices: np.ndarray, stream: int) -> xr.Dataset:
        """The counts that the logged decisions and visits give in the draws of these numbers."""
        rng, entries = generator(seed, Stream.REPLICATES, stream), source.transitions.entries
        entry = np.flatnonzero(visits.ravel()[entries.row])
        place = (np.resize(own, round_size(len(own))) for own in (entry, stage, states[state]))
        shared = source.joint, seed_key(seed), indices, *place  # padded, to share a program
        probabilities, policy = map_draws(_logged_part, shared, range(REPLICATES))
        decisions = np.zeros((REPLICATES, *made.shape[1:]), int)
        chosen = rng.multinomial(made[stage, state].sum(axis=1), policy[:, : len(state)])
        np.add.at(decisions, (np.arange(REPLICATES)[:, None], state), chosen)
        drawn = {"decisions": decisions}
        if arrivals:
            own = entries._replace(row=entries.row[entry], outcome=entries.outcome[entry])
            elsewhere = source.transitions.layout.empty.shared
            listed = probabilities[:, : len(entry)]
            counts = [_drawn_arrivals(evidence, own, p, elsewhere, visits, rng) for p in listed]
            drawn["arrivals"] = np.stack(counts)
        return by_chain({name: (observed[name][0], own) for name, own in drawn.items()}, coords)

    spaced = np.arange(REPLICATES) * draws // REPLICATES
    groups = [
        ("observed_data", xr.Dataset(observed, coords)),
        ("posterior_predictive", replicated(fitted, spaced, 1)),
    ]
    if prior is not None:
        groups.append(("prior_predictive", replicated(prior, np.arange(REPLICATES), 2)))
    return groups
