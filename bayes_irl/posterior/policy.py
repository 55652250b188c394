"""The posterior over the expert's policy, and over where it starts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from bayes_irl.data.counts import count_decisions
from bayes_irl.mdp.evidence import Evidence
from bayes_irl.posterior.marginal import fit_concentration, log_marginal, sample_rows
from bayes_irl.posterior.rows import draw_dense

_MOST_CONCENTRATION = 1000.0
_STAGE_EVIDENCE = 2.0  # nats by which a policy for each stage must beat a pooled one
_NEGLIGIBLE = 1e-12

Policy = Float[np.ndarray, "#stage state action"]


def _normalised(weight: np.ndarray) -> np.ndarray:
    return weight / weight.sum(axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class DirichletPolicy:
    """The pooled policy is Dirichlet(counts + prior).

    If there are `stage_counts`, a stage's is Dirichlet(its counts + κ · the pooled policy).
    """

    counts: Int[np.ndarray, "state action"]
    prior: Float[np.ndarray, "state action"]
    stage_counts: Int[np.ndarray, "stage state action"] | None = None
    stage_concentration: float = 0.0

    def given(self, pooled: Float[np.ndarray, "state action"]) -> Policy:
        """The concentration of each stage's policy, given the pooled one."""
        assert self.stage_counts is not None
        return self.stage_counts + self.stage_concentration * pooled * (pooled > _NEGLIGIBLE)

    @property
    def mean(self) -> Policy:
        pooled = _normalised(self.counts + self.prior)
        return pooled[None] if self.stage_counts is None else _normalised(self.given(pooled))

    def draw(self, index: int, rng: np.random.Generator) -> Policy:
        pooled = draw_dense(self.counts + self.prior, rng)
        return pooled[None] if self.stage_counts is None else draw_dense(self.given(pooled), rng)

    def reweighted(self, factor: float) -> Self:
        return replace(self, prior=factor * self.prior)

    def from_counts_alone(self) -> Self:
        """No prior, but in the states where the expert made no decision."""
        return replace(
            self, prior=np.where(self.counts.any(axis=1, keepdims=True), 0, self.prior > 0)
        )


@dataclass(frozen=True, eq=False)
class DirichletStart:
    """Dirichlet(counts): no weight goes to a state in which no episode began."""

    counts: Int[np.ndarray, " state"]

    @property
    def mean(self) -> Float[np.ndarray, " state"]:
        return _normalised(self.counts)

    def draw(self, index: int, rng: np.random.Generator) -> Float[np.ndarray, " state"]:
        return draw_dense(self.counts.astype(float), rng)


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
