"""The posterior over transitions, whoever supplied it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from bayes_irl.data.counts import Entries, count_transitions
from bayes_irl.data.log import Log
from bayes_irl.data.space import Space
from bayes_irl.dp.kernel import Kernel, Layout
from bayes_irl.mdp.evidence import Evidence
from bayes_irl.mdp.known import MDP
from bayes_irl.mdp.layout import kernel_of, lay_out
from bayes_irl.posterior.prior import Prior, by_stage, fixed_prior, learned_prior
from bayes_irl.posterior.rows import DirichletRows


@dataclass(frozen=True, eq=False)
class Recorded:
    """Draws that were made beforehand, by a user's program. A known value is a single draw."""

    values: Float[np.ndarray, "draw *shape"]

    @property
    def mean(self) -> np.ndarray:
        return self.values.mean(axis=0)

    def draw(self, index: int, rng: np.random.Generator) -> np.ndarray:
        return self.values[index % len(self.values)]


@dataclass(frozen=True, eq=False)
class TransitionPosterior:
    """A distribution over the probabilities of fixed entries. Every row has an entry.

    `prior` and `visits` are those of the default model, and None where the user's is trusted.
    """

    entries: Entries
    layout: Layout
    rows: DirichletRows | Recorded
    prior: Prior | None = None
    visits: Int[np.ndarray, "#stage state action"] | None = None

    @property
    def mean(self) -> Kernel:
        return kernel_of(self.layout, self.rows.mean)

    def draw(self, index: int, rng: np.random.Generator) -> Float[np.ndarray, " entry"]:
        rows: Any = self.rows
        return rows.draw(index, rng) if isinstance(rows, Recorded) else rows.draw(rng)

    def reweighted(self, factor: float) -> Self:
        """The same model with a prior `factor` times as strong."""
        if self.prior is None:
            return self
        concentration = factor * self.prior.concentration + self.prior.count
        return replace(self, rows=DirichletRows(concentration, self.entries.row))


def dirichlet_dynamics(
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


def trusted_dynamics(
    entries: Entries, chances: Float[np.ndarray, "draw entry"], space: Space
) -> TransitionPosterior:
    return TransitionPosterior(
        entries, lay_out(entries, np.ones(len(space.next_state))), Recorded(chances)
    )


def known_dynamics(mdp: MDP, space: Space) -> TransitionPosterior:
    own, outcome = mdp._space, mdp._entries.outcome
    outcome = space.outcome(own.next_state[outcome], own.terminated[outcome])
    return trusted_dynamics(mdp._entries._replace(outcome=outcome), mdp._probability[None], space)
