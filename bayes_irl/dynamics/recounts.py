"""Predictive counts: the logged visits, with their decisions and outcomes drawn afresh.

`decisions` is how often the expert takes each action in each state. `arrivals` is how often each
action has each outcome, over both logs.
"""

import numpy as np
import xarray as xr
from jaxtyping import Int

from bayes_irl._util.arviz_data import by_chain
from bayes_irl.data.counts import Entries, count_decisions, count_transitions
from bayes_irl.dynamics.coordinates import coordinate, outcome_coordinate
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Draw, Fitted
from bayes_irl.uncertainty.draws import Stream, generator

REPLICATES = 40
_AXES = {"decisions": ("state", "action"), "arrivals": ("action", "outcome")}


def _arrivals(
    evidence: Evidence, entries: Entries, count: Int[np.ndarray, " entry"]
) -> Int[np.ndarray, "action outcome"]:
    """With one more column, for "elsewhere"."""
    actions = len(evidence.space.actions)
    table = np.zeros((actions, len(evidence.space.next_state) + 1), int)
    np.add.at(table, (entries.row % actions, entries.outcome), count)
    return table


def _drawn_arrivals(
    evidence: Evidence, entries: Entries, draw: Draw, visits: np.ndarray, rng: np.random.Generator
) -> Int[np.ndarray, "action outcome"]:
    logged = visits.ravel()[entries.row] > 0
    entries = entries._replace(row=entries.row[logged], outcome=entries.outcome[logged])
    rows, first, member = np.unique(entries.row, return_index=True, return_inverse=True)
    rank = np.arange(len(member)) - first[member]
    table = np.zeros((len(rows), rank.max(initial=0) + 1))
    table[member, rank] = np.minimum(draw.probabilities[logged], 1)  # sums may round above 1
    count = rng.multinomial(visits.ravel()[rows], table)[member, rank]
    arrivals = _arrivals(evidence, entries, count)[:, :-1]
    for entry in np.flatnonzero(count * (entries.outcome == arrivals.shape[1])):
        _, state, action = np.unravel_index(entries.row[entry], entries.shape)
        weight = evidence.support.mask[evidence.support.group[state, action]] * draw.kernel.shared
        arrivals[action] += rng.multinomial(count[entry], weight / weight.sum())
    return arrivals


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
    logged = made.sum(axis=0), _arrivals(evidence, seen.entries, seen.count)[:, :-1]
    observed = dict(zip(_AXES, zip(_AXES.values(), logged, strict=True), strict=True))

    def replicated(source: Fitted, indices: np.ndarray, stream: int) -> xr.Dataset:
        rng, found = generator(seed, Stream.REPLICATES, stream), []
        for index in indices:
            draw = source.draw(seed, index)
            decisions = rng.multinomial(made.sum(axis=2), draw.policy).sum(axis=0)
            arrivals = _drawn_arrivals(evidence, source.transitions.entries, draw, seen.visits, rng)
            found.append((decisions, arrivals))
        stacked = zip(_AXES.values(), map(np.stack, zip(*found, strict=True)), strict=True)
        return by_chain(dict(zip(_AXES, stacked, strict=True)), coords)

    groups = [
        ("observed_data", xr.Dataset(observed, coords)),
        (
            "posterior_predictive",
            replicated(fitted, np.arange(REPLICATES) * draws // REPLICATES, 1),
        ),
    ]
    if prior is not None:
        groups.append(("prior_predictive", replicated(prior, np.arange(REPLICATES), 2)))
    return groups
