"""For ArviZ: each person's log-likelihood, in the draws and when left out, and the log prior.

A *person* is a cluster, or an episode where none is named. Their likelihood is that of their
transitions in both logs and of the expert's decisions, given each episode's first state.
"""

import math
import warnings
from functools import cached_property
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


class PersonLikelihood:
    """In the draws that a screen with this `seed` plans in, or those `kept` of each chain."""

    def __init__(
        self,
        evidence: Evidence,
        fitted: Fitted,
        horizon: int | None,
        draws: int,
        seed: int,
        *,
        thin: bool,
    ) -> None:
        self.evidence, self.fitted, self.log = evidence, fitted, evidence.pooled
        self.decided = take(evidence.expert, evidence.expert.stage < (horizon or np.inf))
        self.person, clusters = episode_clusters(self.log), self.log.clusters
        self.axis = "episode" if clusters is None else "cluster"
        self.labels = self.person if clusters is None else coordinate(clusters.unique())
        work = len(fitted.transitions.entries.row) + len(self.log)
        most = min(_MOST_KEPT // len(self.labels), _MOST_WORK // work) if thin else draws
        self.kept = np.arange(0, draws // CHAINS, math.ceil(draws / max(most, CHAINS)))
        indices = np.add.outer(np.arange(0, draws, draws // CHAINS), self.kept).ravel()
        self.scores, self.priors = self._in_draws(seed, indices)

    def _events(self) -> tuple[Int[np.ndarray, " term"], sparse.csr_array, sparse.csr_array]:
        """Cells of the policy and then the transitions; the events that they sum to; and whose."""
        transitions, made = self.fitted.transitions, self.decided
        shape = self.fitted.mean.policy.shape
        moves, row = transitions.moves(self.log, self.evidence.space), transitions.entries.row
        place = np.minimum(made.stage, shape[0] - 1), made.state, made.action
        # An event is a cell; or past the cells, a row that went on; or -1, if it is impossible.
        first, cells = math.prod(shape), math.prod(shape) + len(row)
        moved = np.where(moves.entry >= 0, first + moves.entry, -1)
        moved = np.where(moves.shown, moved, cells + moves.row)
        logged = np.append(moved, np.ravel_multi_index(place, shape))
        events, event = np.unique(logged, return_inverse=True)
        own = np.flatnonzero((events >= 0) & (events < cells))
        onward = np.flatnonzero(transitions.goes_on & np.isin(cells + row, events))
        term, people = np.append(own, events.searchsorted(cells + row[onward])), len(self.labels)
        whose = np.append(
            self.person[self.log.episode[moves.at]], people + self.person[made.episode]
        )
        return (
            np.append(events[own], first + onward),
            _counted(term, np.arange(len(term)), (len(events), len(term))),
            _counted(whose, event, (2 * people, len(events))),
        )

    def _in_draws(self, seed: int, indices: np.ndarray) -> tuple[Scores, dict[str, np.ndarray]]:
        (cells, terms, events), fitted = self._events(), self.fitted
        policy = fitted.policy.before_data() if isinstance(fitted.policy, DirichletPolicy) else None
        prior = fitted.transitions.factors, fitted.transitions.prior_rows, policy
        padded = np.resize(cells, round_size(len(cells)))  # so that similar logs share a program
        shared = fitted.joint, prior, seed_key(seed), indices, padded
        step = _AT_ONCE // len(padded) + 1
        scores, priors = [], []
        for first in range(0, len(indices), step):
            drawn, own = map_draws(_in_draw, shared, range(len(indices))[first : first + step])
            scores.append(events @ np.log(np.maximum(terms @ drawn.T[: len(cells)], _TINY)))
            priors.append(own)
        joined = {name: np.concatenate([own[name] for own in priors]) for name in priors[0]}
        return np.hstack(scores).reshape(2, len(self.labels), -1).swapaxes(1, 2), joined

    def groups(self) -> list[tuple[str, xr.Dataset]]:
        """`log_likelihood`, and `log_prior` if some part has Dirichlet rows."""
        total = by_chain({"log": ((self.axis,), self.scores.sum(axis=0))}, {self.axis: self.labels})
        groups = [("log_likelihood", total)]
        if self.priors:
            groups.append(("log_prior", by_chain({k: ((), x) for k, x in self.priors.items()}, {})))
        return [(name, group.assign_coords(draw=self.kept)) for name, group in groups]

    @cached_property
    def left_out(self) -> xr.Dataset:
        """Each person's log-likelihood given the others, its Pareto k, and that `within` the fit.

        The parts are independent. Only one that has no closed form is left to importance sampling.
        """
        fitted, people = self.fitted, [self.person[log.episode] for log in (self.log, self.decided)]
        parts = [fitted.transitions.left_out(self.evidence, people[0]), None]
        if isinstance(fitted.policy, DirichletPolicy):
            parts[1] = fitted.policy.left_out(self.decided, people[1])
        elpd, pareto_k = _smoothed(self.scores[[own is None for own in parts]].sum(axis=0))
        for person, own in zip(people, parts, strict=True):
            if own is not None:
                elpd += np.bincount(person, np.log(np.maximum(own, _TINY)), len(elpd))
        within = logsumexp(self.scores.sum(axis=0), axis=0) - np.log(self.scores.shape[1])
        columns = {"elpd": elpd, "pareto_k": pareto_k, "within": within}
        return xr.Dataset({k: (self.axis, x) for k, x in columns.items()}, {self.axis: self.labels})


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
