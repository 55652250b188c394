"""The posterior over transitions, whoever supplied it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpyro.distributions import Distribution

from bayes_irl.data.counts import Entries, TransitionCounts, count_transitions
from bayes_irl.data.log import Log
from bayes_irl.data.space import Space
from bayes_irl.dynamics.dirichlet.censoring import CensoredRows, Censoring, Weights
from bayes_irl.dynamics.dirichlet.folds import fold_means
from bayes_irl.dynamics.dirichlet.prior import Prior, by_stage, fixed_prior, learned_prior
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.known import MDP, arrays_of
from bayes_irl.dynamics.layout import kernel_of, lay_out
from bayes_irl.planning.kernel import Kernel, Layout
from bayes_irl.uncertainty.rows import DirichletRows, Recorded


@dataclass(frozen=True, eq=False)
class TransitionPosterior:
    """A distribution over the probabilities of fixed entries. Every row has an entry.

    `prior` and `visits` are those of the default model, and None where the user's is trusted.
    `visits` counts the rows that show where a pair leads, so it is 0 for an uncovered pair.
    """

    entries: Entries
    layout: Layout
    rows: Distribution | Recorded
    prior: Prior | None = None
    visits: Int[np.ndarray, "#stage state action"] | None = None
    censoring: Censoring | None = None

    @property
    def uncovered(self) -> Bool[np.ndarray, "#stage state action"] | None:
        return None if self.visits is None else self.visits == 0

    @property
    def mean(self) -> Kernel:
        return kernel_of(self.layout, self.rows.mean)

    @cached_property
    def padded(self) -> Distribution | Recorded:
        """`rows`, of a size that similar logs share."""
        rows = self.rows
        return rows.padded() if isinstance(rows, DirichletRows | CensoredRows) else rows

    def reweighted(self, factor: float) -> Self:
        """The same model with a prior `factor` times as strong."""
        if self.prior is None:
            return self
        return replace(self, rows=_rows(self.prior, self.censoring, factor))

    def folds(self, rng: np.random.Generator) -> Iterator[tuple[Weights, Weights]]:
        """The probabilities of `fold_means`. A trusted model has no folds."""
        if (prior := self.prior) is not None:
            row = self.entries.row
            yield from fold_means(prior.concentration, prior.count, row, rng, self.censoring)


def _rows(prior: Prior, censoring: Censoring | None, factor: float = 1) -> Distribution:
    rows = DirichletRows(factor * prior.concentration + prior.count, prior.entries.row)
    return rows if censoring is None else CensoredRows(rows, censoring)


def _censoring(seen: TransitionCounts, prior: Prior) -> Censoring | None:
    """The entry "elsewhere" counts as going on: an ending that is at all likely has its own."""
    if not np.any(seen.went_on):
        return None
    outcome, states = prior.entries.outcome, prior.entries.shape[1]
    return Censoring((outcome < states) | (outcome == len(prior.shared)), np.ravel(seen.went_on))


def dirichlet_transitions(
    log: Log, evidence: Evidence, concentration: float | None, stages: int | None
) -> TransitionPosterior:
    seen = count_transitions(log, evidence.space)
    if concentration is None:
        prior = learned_prior(seen, evidence)
    else:
        prior = fixed_prior(seen, evidence, concentration)
    if stages is not None:
        seen = count_transitions(log, evidence.space, stages)
        prior = by_stage(prior, seen, learned=concentration is None)
    layout, censoring = lay_out(prior.entries, prior.shared), _censoring(seen, prior)
    visits = seen.visits * ~seen.uncovered
    return TransitionPosterior(
        prior.entries, layout, _rows(prior, censoring), prior, visits, censoring
    )


def trusted_transitions(
    entries: Entries, probabilities: Float[np.ndarray, "draw entry"], space: Space
) -> TransitionPosterior:
    return TransitionPosterior(
        entries, lay_out(entries, np.ones(len(space.next_state))), Recorded(probabilities)
    )


def known_transitions(mdp: MDP, space: Space) -> TransitionPosterior:
    own = arrays_of(mdp)
    outcome = own.entries.outcome
    outcome = space.outcome(own.space.next_state[outcome], own.space.terminated[outcome])
    return trusted_transitions(own.entries._replace(outcome=outcome), own.probability[None], space)
