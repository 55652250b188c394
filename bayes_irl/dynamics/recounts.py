"""Predictive counts: the logged visits, with their decisions and outcomes drawn afresh.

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
from bayes_irl.dynamics.evidence import Evidence, coordinate, outcome_coordinate
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.uncertainty.draws import Stream, generator, map_draws, seed_key

REPLICATES = 40


def _arrivals(
    evidence: Evidence, entries: Entries, count: Int[np.ndarray, " entry"]
) -> Int[np.ndarray, "action outcome"]:
    """With one more column, for "elsewhere"."""
    actions = len(evidence.space.actions)
    table = np.zeros((actions, len(evidence.space.next_state) + 1), int)
    np.add.at(table, (entries.row % actions, entries.outcome), count)
    return table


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
    arrivals = _arrivals(evidence, entries, count)[:, :-1]
    for entry in np.flatnonzero(count * (entries.outcome == arrivals.shape[1])):
        _, state, action = np.unravel_index(entries.row[entry], entries.shape)
        weight = evidence.support.mask[evidence.support.group[state, action]] * shared
        arrivals[action] += rng.multinomial(count[entry], weight / weight.sum())
    return arrivals


def _replicates(
    evidence: Evidence,
    fitted: Fitted,
    made: Int[np.ndarray, "#stage state action"],
    visits: Int[np.ndarray, "#stage state action"],
    indices: Int[np.ndarray, " replicate"],
    seed: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """The counts that the logged decisions and visits give in the draws of these numbers."""
    entries, elsewhere = fitted.transitions.entries, fitted.transitions.layout.empty.shared
    entry, (stage, state) = np.flatnonzero(visits.ravel()[entries.row]), made.sum(axis=2).nonzero()
    shared = fitted.joint, seed_key(seed), indices, entry, stage, state
    probabilities, policy = map_draws(_logged_part, shared, range(len(indices)))
    decisions = np.zeros((len(indices), *evidence.space.shape), int)
    chosen = rng.multinomial(made[stage, state].sum(axis=1), policy)
    np.add.at(decisions, (np.arange(len(indices))[:, None], state), chosen)
    logged = entries._replace(row=entries.row[entry], outcome=entries.outcome[entry])
    arrivals = [_drawn_arrivals(evidence, logged, p, elsewhere, visits, rng) for p in probabilities]
    return _named(decisions, np.stack(arrivals))


def _named(decisions: np.ndarray, arrivals: np.ndarray) -> dict[str, Any]:
    return {
        "decisions": (("state", "action"), decisions),
        "arrivals": (("action", "outcome"), arrivals),
    }


def predictive_groups(
    evidence: Evidence,
    fitted: Fitted,
    prior: Fitted | None,
    horizon: int | None,
    draws: int,
    seed: int,
) -> list[tuple[str, xr.Dataset]]:
    """The observed counts, and their replicates from the posterior and from the prior, if any."""
    if fitted.policy is None:
        return []
    space, stages = evidence.space, fitted.transitions.entries.shape[0]
    seen = count_transitions(evidence.pooled, space, stages if stages > 1 else None)
    made = count_decisions(evidence.expert, horizon, by_stage=horizon is not None)
    coords = {
        "state": coordinate(space.states),
        "action": coordinate(space.actions),
        "outcome": outcome_coordinate(space)[:-1],
    }
    observed = _named(made.sum(axis=0), _arrivals(evidence, seen.entries, seen.count)[:, :-1])

    def replicated(source: Fitted, indices: np.ndarray, stream: int) -> xr.Dataset:
        rng = generator(seed, Stream.REPLICATES, stream)
        return by_chain(
            _replicates(evidence, source, made, seen.visits, indices, seed, rng), coords
        )

    spaced = np.arange(REPLICATES) * draws // REPLICATES
    groups = [
        ("observed_data", xr.Dataset(observed, coords)),
        ("posterior_predictive", replicated(fitted, spaced, 1)),
    ]
    if prior is not None:
        groups.append(("prior_predictive", replicated(prior, np.arange(REPLICATES), 2)))
    return groups
