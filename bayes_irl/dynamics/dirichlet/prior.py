"""Dirichlet priors: fitted by the marginal likelihood of the counts, or of a fixed concentration.

A row of transitions is short by construction: its seen outcomes, a few likely unseen ones, and one
entry "elsewhere" with the rest of the base, which leads to a distribution that all rows share.
"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import minimize, minimize_scalar
from scipy.special import digamma, gammaln, softmax

from bayes_irl.data.counts import Entries, TransitionCounts
from bayes_irl.dynamics.dirichlet.guesses import ActionGuesses, Guesses, SparseVector
from bayes_irl.dynamics.evidence import Evidence

_UNSEEN = 8  # the most unseen outcomes that a row lists
_LEAST_BASE = 0.005  # an unseen outcome with less of the base than this goes to "elsewhere"
_MATCHING_STEPS = 4
_INERTIA = 10  # arrivals; an outcome with far fewer keeps its base
_DENSE_CELLS = 300_000  # up to here, a fixed concentration lists every outcome of every row
MOST_CONCENTRATION = 10.0
"""A larger κ would treat an estimated base as known."""

_LEAST_CONCENTRATION = 1e-3
_SPREAD = 3.0  # log κ is Normal(0, 3) beforehand, since rows with one visit say nothing about it
_WEIGHT_COUNT = 0.5  # pseudo-count for each guess, so that none is ruled out
_MOST_ENTRIES = 50_000  # enough to fit five numbers


@dataclass(frozen=True, eq=False)
class RowPrior:
    """Each entry's concentration before the data, and the count that the data add to it."""

    entries: Entries
    concentration: Float[np.ndarray, " entry"]
    count: Int[np.ndarray, " entry"]
    shared: Float[np.ndarray, " outcome"]


def _assemble(
    seen: TransitionCounts, parts: list[tuple], shared: Float[np.ndarray, " outcome"]
) -> RowPrior:
    """A prior from (row, outcome, concentration) arrays in any order."""
    row, outcome, concentration = map(np.concatenate, zip(*parts, strict=True))
    cell = row * (len(shared) + 1) + outcome
    order = np.argsort(cell)
    order = order[concentration[order] > 0]
    counts = SparseVector(seen.entries.row * (len(shared) + 1) + seen.entries.outcome, seen.count)
    entries = Entries(row[order], outcome[order], seen.entries.shape)
    return RowPrior(entries, concentration[order], counts.get(cell[order]), shared)


def log_marginal(
    kappa: float,
    base: Float[np.ndarray, " entry"],
    count: Int[np.ndarray, " entry"],
    total: Int[np.ndarray, " row"],
) -> float:
    """Log probability of the logged sequences, with each row drawn from Dirichlet(κ · base)."""
    rows = gammaln(kappa) - gammaln(kappa + total)
    return rows.sum() + (gammaln(kappa * base + count) - gammaln(kappa * base)).sum()


def fit_concentration(
    base: Float[np.ndarray, " entry"],
    count: Int[np.ndarray, " entry"],
    total: Int[np.ndarray, " row"],
    most: float,
) -> float:
    def loss(log_kappa: float) -> float:
        return (log_kappa / _SPREAD) ** 2 / 2 - log_marginal(np.exp(log_kappa), base, count, total)

    bounds = np.log([_LEAST_CONCENTRATION, most])
    return float(np.exp(minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-2}).x))


def sample_rows(row: Int[np.ndarray, " entry"]) -> Int[np.ndarray, " kept"]:
    """The entries of evenly spaced rows, few enough for a quick fit."""
    rank = np.cumsum(np.diff(row, prepend=-1) > 0) - 1
    return np.flatnonzero(rank % (1 + len(row) // _MOST_ENTRIES) == 0)


def fit_mixture(
    guess: Float[np.ndarray, "guess entry"],
    count: Int[np.ndarray, " entry"],
    total: Int[np.ndarray, " row"],
) -> tuple[float, Float[np.ndarray, " guess"]]:
    """κ, and the weights that mix the guesses into the base."""

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        kappa, weight = np.exp(point[0]), softmax(point[1:])
        base = weight @ guess
        slope = kappa * (digamma(kappa * base + count) - digamma(kappa * base))
        by_kappa = slope @ base + kappa * (digamma(kappa) - digamma(kappa + total)).sum()
        pull = weight * (guess @ slope) + _WEIGHT_COUNT
        value = log_marginal(kappa, base, count, total) + _WEIGHT_COUNT * np.log(weight).sum()
        gradient = np.append(by_kappa - point[0] / _SPREAD**2, pull - weight * pull.sum())
        return (point[0] / _SPREAD) ** 2 / 2 - value, -gradient

    bounds = [np.log([_LEAST_CONCENTRATION, MOST_CONCENTRATION]), *[(-15, 15)] * len(guess)]
    point = minimize(loss, np.zeros(1 + len(guess)), jac=True, bounds=bounds, method="L-BFGS-B").x
    return float(np.exp(point[0])), softmax(point[1:])


def learned_prior(logged: TransitionCounts, evidence: Evidence) -> RowPrior:
    """Dirichlet(κ · base), with κ and the base's four weights fitted for each action.

    They are fitted to the completed counts, so that censoring does not shift the base's endings.
    """
    seen = TransitionCounts(logged.entries, logged.completed)
    common, (states, actions) = Guesses(seen, evidence.space), evidence.space.shape
    parts = []
    for action in range(actions):
        guesses = ActionGuesses(common, action)
        at_seen, used = guesses.at(guesses.state, guesses.outcome), sample_rows(guesses.state)
        totals = guesses.visits[np.unique(guesses.state[used])]
        kappa, weight = fit_mixture(at_seen[:, used], guesses.count[used], totals)

        state, outcome = guesses.shortlist(weight, _LEAST_BASE / 2)
        base = weight @ guesses.at(state, outcome)
        possible = evidence.support.mask[evidence.support.group[state, action], outcome]
        listed = _likeliest(state, base * possible * evidence.playable[state, action])
        # What the base gives to impossible outcomes is dropped, as conditioning would drop it.
        spent = np.bincount(state, base * (listed | ~possible), states)
        spent = spent + np.bincount(guesses.state, weight @ at_seen, states)
        parts += [
            (guesses.state * actions + action, guesses.outcome, kappa * weight @ at_seen),
            (state[listed] * actions + action, outcome[listed], kappa * base[listed]),
            (
                np.arange(states) * actions + action,
                np.full(states, common.outcomes),
                kappa * np.maximum(1 - spent, 1e-9),
            ),
        ]
    prior = _assemble(seen, parts, common.anywhere)
    prior = _matched(replace(prior, shared=common.anywhere * _unlisted(prior)))
    return _assemble(logged, [(*prior.entries[:2], prior.concentration)], prior.shared)


def _matched(prior: RowPrior) -> RowPrior:
    """Rescale each outcome's base so that the posterior mean sends to it what the log did.

    Otherwise smoothing can shift the rate of endings, and every return with it.
    """
    row, outcome, outcomes = *prior.entries[:2], len(prior.shared)
    concentration, shared = prior.concentration, prior.shared / prior.shared.sum()
    visits, kappa = np.bincount(row, prior.count), np.bincount(row, concentration)
    taken = np.bincount(outcome, prior.count * (kappa / (kappa + visits))[row], outcomes + 1)
    for _ in range(_MATCHING_STEPS):
        given = np.bincount(outcome, concentration * (visits / (kappa + visits))[row], outcomes + 1)
        factor = (taken[:-1] + _INERTIA) / (given[:-1] + given[-1] * shared + _INERTIA)
        concentration = concentration * np.append(factor, factor @ shared)[outcome]
        concentration *= (kappa / np.bincount(row, concentration))[row]
        shared = shared * factor / (factor @ shared)
    return replace(prior, concentration=concentration, shared=shared)


def _unlisted(prior: RowPrior) -> Float[np.ndarray, " outcome"]:
    """For each outcome, the share of the traffic to "elsewhere" whose row does not list it.

    An outcome that most rows list, such as an ending, would otherwise be counted twice.
    """
    row, outcome, outcomes = *prior.entries[:2], len(prior.shared)
    visits, kappa = np.bincount(row, prior.count), np.bincount(row, prior.concentration)
    rest = np.bincount(row, prior.concentration * (outcome == outcomes))
    traffic = (visits + 1) * rest / (visits + kappa)
    listed = np.bincount(outcome, traffic[row], outcomes + 1)[:outcomes]
    return np.maximum(1 - listed / traffic.sum(), 1e-6)


def _likeliest(state: Int[np.ndarray, " cell"], base: Float[np.ndarray, " cell"]) -> np.ndarray:
    """Which cells are among their state's few likeliest. `state` is sorted."""
    listed = base >= _LEAST_BASE
    cell = np.flatnonzero(listed)
    rank = np.arange(len(cell)) - np.searchsorted(state[cell], state[cell])
    listed[cell[np.lexsort((-base[cell], state[cell]))[rank >= _UNSEEN]]] = False
    return listed


def fixed_prior(seen: TransitionCounts, evidence: Evidence, concentration: float) -> RowPrior:
    """The same concentration on every outcome in the support."""
    mask, group = evidence.support.mask, evidence.support.group.ravel()
    outcomes = mask.shape[1]
    row, outcome = seen.entries[:2]
    if len(group) * outcomes <= _DENSE_CELLS:
        row, outcome = mask[group].nonzero()
    rest = mask.sum(axis=1)[group] - np.bincount(row, minlength=len(group))
    parts = [
        (row, outcome, np.full(len(row), concentration)),
        (np.arange(len(group)), np.full(len(group), outcomes), concentration * rest),
    ]
    return _assemble(seen, parts, np.ones(outcomes))


def by_stage(pooled: RowPrior, seen: TransitionCounts, *, learned: bool) -> RowPrior:
    """One row for each stage. If `learned`, its base is what the pair does at the other stages."""
    stages, pairs = len(seen.visits), seen.visits[0].size
    row = (np.arange(stages)[:, None] * pairs + pooled.entries.row).ravel()
    outcome = np.tile(pooled.entries.outcome, stages)
    prior = _assemble(seen, [(row, outcome, np.tile(pooled.concentration, stages))], pooled.shared)
    if not learned:
        return prior
    base = prior.concentration + (np.tile(pooled.count, stages) - prior.count)
    base /= np.bincount(row, base)[row]
    logged, visits = prior.count > 0, seen.visits[seen.visits > 0]
    kappa = fit_concentration(base[logged], prior.count[logged], visits, MOST_CONCENTRATION)
    return replace(prior, concentration=kappa * base)
