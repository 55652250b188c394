"""For ArviZ: each person's log-likelihood, in the draws and when left out, and the log prior.

A *person* is a cluster, or an episode where none is named. Their likelihood is that of their
transitions in both logs and of the expert's decisions, given each episode's first state.
"""

import math
import warnings
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import logsumexp

from bayes_irl._util.arviz_data import CHAINS, arviz_module, by_chain, elpd_data, to_arviz
from bayes_irl._util.errors import InputError
from bayes_irl.data.log import episode_clusters, take
from bayes_irl.dynamics.dirichlet.policy import DirichletPolicy
from bayes_irl.dynamics.evidence import Evidence, coordinate
from bayes_irl.dynamics.joint import Fitted, Keyed
from bayes_irl.uncertainty.draws import Stream, draw_key, map_draws, seed_key
from bayes_irl.uncertainty.rows import DirichletRows, round_size

_TINY = np.finfo(float).tiny  # an event that a model rules out costs 708 nats, not infinity
_MOST_KEPT = 2_000_000  # draws x people; beyond it, the draws are thinned
_MOST_WORK = 200_000_000  # and likewise for draws x (the model's entries + the decisions)
_AT_ONCE = 4_000_000  # probabilities
_GOOD_K, _LEAST_DRAWS = 0.7, 100  # for importance sampling

Scores = Float[np.ndarray, "part draw person"]  # the parts are the transitions and the decisions


class _Scored:
    """Sites that replay `values`, and add up the density of their log-ratios.

    In those coordinates, a power of a Dirichlet is the one with that many times the concentration.
    """

    def __init__(self, values: dict[str, Array]) -> None:
        self.values, self.total = values, jnp.zeros(())

    def sample(self, name: str, rows: DirichletRows) -> Array:
        value = self.values[name][: len(rows.concentration)]
        jacobian = jnp.where(rows.concentration > 0, jnp.log(jnp.maximum(value, _TINY)), 0)
        self.total += rows.log_prob(value) + jacobian.sum()
        return value


def _in_draw(shared: tuple, number: Array) -> tuple[Array, dict[str, Array]]:
    """The probabilities in the `cells` of the policy and the transitions, and the log priors."""
    joint, (factors, rows, policy), seed, indices, cells = shared
    key = draw_key(seed, int(Stream.MODEL), indices[number])
    sites, priors = Keyed(key), {}
    probabilities, played, _ = joint.program(sites, indices[number])
    if factors is not None:  # the same key gives the draw behind the transitions
        sites.values["transitions"] = Keyed(key).sample("transitions", factors)
    if rows is not None:
        priors["transitions"] = _Scored(sites.values)
        priors["transitions"].sample("transitions", rows)
    if policy is not None:
        priors["policy"] = _Scored(sites.values)
        policy.program(priors["policy"])
    return jnp.append(played, probabilities)[cells], {k: own.total for k, own in priors.items()}


class _People:
    """What each person did, as sums of the cells of the policy and then of the transitions."""

    def __init__(self, evidence: Evidence, fitted: Fitted, horizon: int | None) -> None:
        self.fitted, self.space, self.log = fitted, evidence.space, evidence.pooled
        self.of = episode_clusters(self.log)
        self.count, shape = self.of.max() + 1, fitted.mean.policy.shape
        self.decided = made = take(evidence.expert, evidence.expert.stage < (horizon or np.inf))
        place = np.minimum(made.stage, shape[0] - 1), made.state, made.action
        moves, entries = fitted.transitions.moves(self.log, self.space), fitted.transitions.entries

        # An event is a cell; or past the cells, a row that went on; or last, an impossible one.
        first, cells = math.prod(shape), math.prod(shape) + len(entries.row)
        moved = np.where(moves.entry >= 0, first + moves.entry, -1)
        moved = np.where(moves.shown, moved, cells + moves.row)
        events, event = np.unique(np.append(moved, np.ravel_multi_index(place, shape)), None, True)
        own = np.flatnonzero((events >= 0) & (events < cells))
        onward = np.flatnonzero(fitted.transitions.goes_on & np.isin(cells + entries.row, events))
        self.cells = np.append(events[own], first + onward)
        term = np.append(own, np.searchsorted(events, cells + entries.row[onward]))
        self.terms = _counted(term, np.arange(len(term)), (len(events), len(term)))
        person = np.append(self.of[self.log.episode[moves.at]], self.count + self.of[made.episode])
        self.events = _counted(person, event, (2 * self.count, len(events)))

    def scores(self, seed: int, indices: np.ndarray) -> tuple[Scores, dict[str, np.ndarray]]:
        """The log-likelihoods and the log priors in the draws of these numbers."""
        fitted, used = self.fitted, len(self.cells)
        policy = fitted.before_data().policy
        policy = policy if isinstance(policy, DirichletPolicy) else None
        prior = fitted.transitions.factors, fitted.transitions.prior_rows, policy
        cells = np.resize(self.cells, round_size(used))  # so that similar logs share a program
        shared, step = (fitted.joint, prior, seed_key(seed), indices, cells), 1 + _AT_ONCE // used
        scores, priors = [], []
        for first in range(0, len(indices), step):
            drawn, own = map_draws(_in_draw, shared, range(len(indices))[first : first + step])
            scores.append(self.events @ np.log(np.maximum(self.terms @ drawn.T[:used], _TINY)))
            priors.append(own)
        joined = {name: np.concatenate([own[name] for own in priors]) for name in priors[0]}
        return np.hstack(scores).reshape(2, self.count, -1).swapaxes(1, 2), joined

    def left_out(self, scores: Scores) -> tuple[np.ndarray, np.ndarray]:
        """Each person's log-likelihood given the others, and its Pareto k.

        The parts are independent. Only one that has no closed form is left to importance sampling.
        """
        fitted, made = self.fitted, self.decided
        parts = [fitted.transitions.left_out(self.log, self.space, self.of[self.log.episode]), None]
        if isinstance(fitted.policy, DirichletPolicy):
            parts[1] = fitted.policy.left_out(made, self.of[made.episode])
        exact = sum(
            np.bincount(self.of[log.episode], np.log(np.maximum(own, _TINY)), self.count)
            for log, own in zip((self.log, made), parts, strict=True)
            if own is not None
        )
        sampled, pareto_k = _smoothed(scores[[own is None for own in parts]].sum(axis=0))
        return exact + sampled, pareto_k


def _counted(row: np.ndarray, column: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(row)), (row, column)), shape)


def _smoothed(scores: Float[np.ndarray, "draw person"]) -> tuple[np.ndarray, np.ndarray]:
    """By Pareto-smoothed importance sampling. A score that is the same in every draw needs none."""
    found, pareto_k = scores[0].copy(), np.zeros(scores.shape[1])
    if (varies := np.ptp(scores, axis=0) > 1e-9).any():
        pareto_k[varies] = np.inf
        if len(scores) >= _LEAST_DRAWS:
            group = by_chain({"log": (("person",), scores[:, varies])}, {})
            data = to_arviz(xr.DataTree.from_dict({"log_likelihood": group}))
            with warnings.catch_warnings(action="ignore"):  # `loo_of` refuses a high k
                loo = arviz_module().loo(data, pointwise=True, reff=1.0)
            found[varies] = loo.elpd_i if hasattr(loo, "elpd_i") else loo.loo_i
            pareto_k[varies] = loo.pareto_k
    return found, pareto_k


def _kept(draws: int, most: int) -> Int[np.ndarray, " draw"]:
    """Evenly spaced draws of one chain, so that all the chains have at `most` so many."""
    return np.arange(0, draws // CHAINS, math.ceil(draws / max(most, CHAINS)))


def likelihood_groups(
    evidence: Evidence, fitted: Fitted, horizon: int | None, draws: int, seed: int, *, thin: bool
) -> dict[str, xr.Dataset]:
    """`log_likelihood`, `log_prior` and `left_out`. Thinned draws keep their coordinates."""
    people = _People(evidence, fitted, horizon)
    work = len(fitted.transitions.entries.row) + people.events.nnz
    kept = _kept(draws, min(_MOST_KEPT // people.count, _MOST_WORK // work) if thin else draws)
    scores, priors = people.scores(
        seed, np.add.outer(np.arange(0, draws, draws // CHAINS), kept).ravel()
    )
    clusters = people.log.clusters
    axis = "episode" if clusters is None else "cluster"
    coords = {axis: np.arange(people.count) if clusters is None else coordinate(clusters.unique())}
    total = scores.sum(axis=0)
    elpd, pareto_k = people.left_out(scores)
    within = logsumexp(total, axis=0) - np.log(len(total))
    columns = {"elpd": elpd, "within": within, "pareto_k": pareto_k}
    groups = {
        "log_likelihood": by_chain({"log": ((axis,), total)}, coords).assign_coords(draw=kept),
        "left_out": xr.Dataset({name: (axis, own) for name, own in columns.items()}, coords),
    }
    if priors:
        group = by_chain({name: ((), own) for name, own in priors.items()}, {})
        groups["log_prior"] = group.assign_coords(draw=kept)
    return groups


def loo_of(left_out: Any) -> Any:
    """The group `left_out`, as `az.compare` takes it."""
    elpd, pareto_k = left_out["elpd"], left_out["pareto_k"]
    if bad := int((~(pareto_k <= _GOOD_K)).sum()):
        raise InputError(
            f"This model has no closed form for loo, and importance sampling fails for {bad:,} of "
            f"the {elpd.size:,} {elpd.dims[0]}s: Pareto k is above {_GOOD_K}. Use birl.fit with "
            "more draws, or fit to some of the log and score the rest."
        )
    return elpd_data(elpd, float(left_out["within"].sum()), pareto_k)


EpisodeLikelihood: Any = _People  # only for the annotations of screening.draws
