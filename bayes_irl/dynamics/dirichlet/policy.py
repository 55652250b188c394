"""The posterior over the expert's policy."""

import operator
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from bayes_irl._util.compiled import compiled
from bayes_irl.data.counts import count_decisions
from bayes_irl.data.log import Log
from bayes_irl.dynamics.dirichlet.folds import urn
from bayes_irl.dynamics.dirichlet.prior import fit_concentration, log_marginal, sample_rows
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.uncertainty.rows import DirichletRows

_MOST_CONCENTRATION = 1000.0
_STAGE_EVIDENCE = 2.0  # nats by which a policy for each stage must beat a pooled one
_NEGLIGIBLE = 1e-12

Policy = Float[np.ndarray, "#stage state action"]


def _normalised(weight: np.ndarray) -> np.ndarray:
    return weight / weight.sum(axis=-1, keepdims=True)


def _stage_concentration(policy: "DirichletPolicy", pooled: Any) -> Any:
    return policy.stage_counts + policy.stage_concentration * pooled * (pooled > _NEGLIGIBLE)


_given = compiled(_stage_concentration)
_sum = compiled(operator.add)


class DirichletPolicy(NamedTuple):
    """The pooled policy is Dirichlet(counts + prior).

    If there are `stage_counts`, a stage's is Dirichlet(its counts + κ · the pooled policy).
    """

    counts: Int[np.ndarray, "state action"]
    prior: Float[np.ndarray, "state action"]
    stage_counts: Int[np.ndarray, "stage state action"] | None = None
    stage_concentration: float = 0.0

    @property
    def mean(self) -> Policy:
        pooled = _normalised(self.counts + self.prior)
        if self.stage_counts is None:
            return pooled[None]
        return _normalised(_stage_concentration(self, pooled))

    def program(self, sites: Any) -> Float[Array, "*stage state action"]:
        """Sample the site `policy`. `sites` is NumPyro itself, or a `Keyed`."""
        rows = DirichletRows(_sum(self.counts, self.prior))
        if self.stage_counts is not None:
            rows = DirichletRows(_given(self, sites.sample("pooled_policy", rows)))
        return sites.sample("policy", rows)

    def before_data(self) -> "DirichletPolicy":
        staged = None if self.stage_counts is None else 0 * self.stage_counts
        return self._replace(counts=0 * self.counts, stage_counts=staged)

    def left_out(self, log: Log, person: Int[np.ndarray, " decision"]) -> np.ndarray:
        """Each counted decision's `urn`. A stage's has the pooled one for its base."""
        (states, actions), prior = self.prior.shape, self.prior[log.state, log.action]
        cell = log.state * actions + log.action
        pooled = urn(person, log.state, cell, prior, self.prior.sum(axis=1)[log.state])
        if self.stage_counts is None:
            return pooled
        row, kappa = log.stage * states + log.state, self.stage_concentration
        return urn(person, row, row * actions + log.action, kappa * pooled, kappa)

    def from_counts_alone(self) -> "DirichletPolicy":
        """No prior, but in the states where the expert made no decision."""
        unseen = ~self.counts.any(axis=1, keepdims=True)
        return self._replace(prior=1.0 * unseen * (self.prior > 0))


def _logged(
    counts: np.ndarray, base: np.ndarray, every: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The base, counts and row totals at the cells that were played."""
    flat = counts.reshape(-1, counts.shape[-1])
    row, action = flat.nonzero()
    if not every:
        row, action = (axis[sample_rows(row)] for axis in (row, action))
    return base[row % len(base), action], flat[row, action], flat[np.unique(row)].sum(axis=1)


def dirichlet_policy(
    evidence: Evidence, horizon: int | None, concentration: float | None, by_stage: bool | None
) -> DirichletPolicy:
    counts, uniform = count_decisions(evidence.expert, horizon)[0], _normalised(evidence.legal)
    if concentration is None:
        prior = uniform * fit_concentration(*_logged(counts, uniform), _MOST_CONCENTRATION)
    else:
        prior = concentration * evidence.legal
    pooled = DirichletPolicy(counts, prior)
    if horizon is None or by_stage is False:
        return pooled
    stage_counts, base = count_decisions(evidence.expert, horizon, by_stage=True), pooled.mean[0]
    kappa = fit_concentration(*_logged(stage_counts, base), _MOST_CONCENTRATION)
    cells = _logged(stage_counts, base, every=True)
    gain = log_marginal(kappa, *cells) - cells[1] @ np.log(cells[0])
    if by_stage or gain > _STAGE_EVIDENCE:
        return DirichletPolicy(counts, prior, stage_counts, kappa)
    return pooled
