"""The posterior over transitions, whoever supplied it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Float, Int
from numpyro.distributions import Distribution

from bayes_irl.data.counts import Entries, count_transitions
from bayes_irl.data.log import Log
from bayes_irl.data.space import Space
from bayes_irl.dp.kernel import Kernel, Layout
from bayes_irl.mdp.evidence import Evidence
from bayes_irl.mdp.known import MDP, arrays_of
from bayes_irl.mdp.layout import kernel_of, lay_out
from bayes_irl.posterior.prior import Prior, by_stage, fixed_prior, learned_prior
from bayes_irl.posterior.rows import DirichletRows, Recorded


@dataclass(frozen=True, eq=False)
class TransitionPosterior:
    """A distribution over the probabilities of fixed entries. Every row has an entry.

    `prior` and `visits` are those of the default model, and None where the user's is trusted.
    """

    entries: Entries
    layout: Layout
    rows: Distribution | Recorded
    prior: Prior | None = None
    visits: Int[np.ndarray, "#stage state action"] | None = None

    @property
    def mean(self) -> Kernel:
        return kernel_of(self.layout, self.rows.mean)

    @cached_property
    def padded(self) -> Distribution | Recorded:
        """`rows`, of a size that similar logs share."""
        return self.rows.padded() if isinstance(self.rows, DirichletRows) else self.rows

    def reweighted(self, factor: float) -> Self:
        """The same model with a prior `factor` times as strong."""
        if self.prior is None:
            return self
        concentration = factor * self.prior.concentration + self.prior.count
        return replace(self, rows=DirichletRows(concentration, self.entries.row))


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
    rows = DirichletRows(prior.concentration + prior.count, prior.entries.row)
    return TransitionPosterior(
        prior.entries, lay_out(prior.entries, prior.shared), rows, prior, seen.visits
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
