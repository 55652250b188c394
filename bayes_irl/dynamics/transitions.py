"""The posterior over transitions, whoever supplied it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from numpyro.distributions import Distribution

from bayes_irl.data.counts import Entries, Space, TransitionCounts, count_transitions
from bayes_irl.data.log import Log, has_outcome, take, went_on
from bayes_irl.dynamics.dirichlet.folds import CensoredRows, Censoring, Weights, fold_means, urn
from bayes_irl.dynamics.dirichlet.guesses import SparseVector
from bayes_irl.dynamics.dirichlet.prior import RowPrior, by_stage, fixed_prior, learned_prior
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.known import MDP, arrays_of
from bayes_irl.dynamics.layout import kernel_of, lay_out
from bayes_irl.planning.kernel import Kernel, Layout
from bayes_irl.uncertainty.rows import DirichletRows, Recorded

_LEAST_REFITS, _MOST_REFITS = 10, 40
_REFIT_WORK = 1_000_000  # decisions and entries, in all the refits


class Moves(NamedTuple):
    """The decisions of a log that bear on the transitions. One not `shown` only went on."""

    at: Int[np.ndarray, " move"]
    row: Int[np.ndarray, " move"]
    outcome: Int[np.ndarray, " move"]
    entry: Int[np.ndarray, " move"]  # -1 if its row does not list the outcome
    shown: Bool[np.ndarray, " move"]


def _goes_on(entries: Entries, outcomes: int) -> Bool[np.ndarray, " entry"]:
    """The entry "elsewhere" counts as going on: an ending that is at all likely has its own."""
    return (entries.outcome < entries.shape[1]) | (entries.outcome == outcomes)


@dataclass(frozen=True, eq=False)
class TransitionPosterior:
    """A distribution over the probabilities of fixed entries. Every row has an entry.

    This class is for a model that is trusted, and its subclasses for those that are learned.
    `visits` counts the logged rows that show where a pair leads, so it is 0 for an uncovered pair.
    It is None where nothing is learned.
    """

    entries: Entries
    layout: Layout
    rows: Distribution | Recorded
    visits: Int[np.ndarray, "#stage state action"] | None = None

    @property
    def uncovered(self) -> Bool[np.ndarray, "#stage state action"] | None:
        return None if self.visits is None else self.visits == 0

    @property
    def mean(self) -> Kernel:
        return kernel_of(self.layout, self.rows.mean)

    @property
    def padded(self) -> Distribution | Recorded:
        """`rows`, of a size that similar logs share."""
        return self.rows

    @property
    def known(self) -> bool:
        """Whether every draw is the same."""
        return bool((self.rows.values == self.rows.values[0]).all())

    @property
    def row_weight(self) -> Float[np.ndarray, " row"] | None:
        """Each row's total concentration, where the rows are independent Dirichlets."""
        return None

    @property
    def support_count(self) -> Float[np.ndarray, "#stage state action"] | None:
        """How many logged transitions stand behind each pair's row; None if it is trusted."""
        return None

    def concentration(self) -> Weights | None:
        """Of Dirichlet rows that describe the posterior; None if it is trusted."""
        return None

    def before_data(self) -> "TransitionPosterior":
        """The prior."""
        return self

    @property
    def factors(self) -> Distribution | None:
        """What `rows` are a function of, unless they are drawn themselves."""
        return None

    @property
    def prior_rows(self) -> DirichletRows | None:
        """The prior of the `factors`, or else of the `rows`; None if they are trusted."""
        return None

    @property
    def goes_on(self) -> Bool[np.ndarray, " entry"]:
        return _goes_on(self.entries, len(self.layout.empty.shared))

    def moves(self, log: Log, space: Space) -> Moves:
        shape, cells = self.entries.shape, len(space.next_state) + 1
        stage, shown = log.stage * (shape[0] > 1), has_outcome(log)
        at = np.flatnonzero((shown | went_on(log) & (len(space.endings) > 0)) & (stage < shape[0]))
        row = np.ravel_multi_index((stage[at], log.state[at], log.action[at]), shape)
        listed = self.entries.row * cells + self.entries.outcome
        outcome = space.outcome(log.next_state[at], log.terminated[at])
        entry = SparseVector(np.sort(listed), np.argsort(listed)).get(row * cells + outcome, -1)
        return Moves(at, row, outcome, entry, shown[at])

    def left_out(self, evidence: Evidence, person: np.ndarray) -> np.ndarray | None:
        """For each decision of the pooled logs, the `urn` of what followed, if there is one."""
        return None

    def reweighted(self, factor: float) -> Self:
        """The same model with a prior `factor` times as strong."""
        return self

    def folds(self, rng: np.random.Generator) -> Iterator[tuple[Weights, Weights]]:
        """The probabilities of `fold_means`. A trusted model has no folds."""
        return iter(())

    def factor_means(self) -> dict[str, pd.DataFrame]:
        """A table for each factor of a `Dynamics`."""
        return {}


@dataclass(frozen=True, eq=False, kw_only=True)
class DirichletPosterior(TransitionPosterior):
    """The default model: an independent Dirichlet for each pair."""

    rows: DirichletRows | CensoredRows
    visits: Int[np.ndarray, "#stage state action"] = field()
    prior: RowPrior
    censoring: Censoring | None
    learned: bool  # whether the prior is

    @cached_property
    def padded(self) -> Distribution:
        return self.rows.padded()

    @property
    def known(self) -> bool:
        return len(self.entries.row) == self.visits.size

    @property
    def row_weight(self) -> Float[np.ndarray, " row"]:
        return np.bincount(self.entries.row, self.rows.concentration)

    @property
    def support_count(self) -> Float[np.ndarray, "#stage state action"]:
        return self.visits.astype(float)

    def concentration(self) -> Weights:
        return self.rows.concentration

    def before_data(self) -> Self:
        return replace(self, rows=self.prior_rows)

    @property
    def prior_rows(self) -> DirichletRows:
        return DirichletRows(self.prior.concentration, self.entries.row)

    def left_out(self, evidence: Evidence, person: np.ndarray) -> np.ndarray:
        """If it is quick, a learned prior is learned again without each person or fold of them."""
        log, people, stages = evidence.pooled, person.max() + 1, len(self.visits)
        folds = min(people, _MOST_REFITS, _REFIT_WORK // (len(log) + len(self.entries.row)))
        if not self.learned or folds < np.clip(people, 2, _LEAST_REFITS):
            return self.urns(evidence, log, person)
        found = np.ones(len(log))
        for fold in range(folds):
            out = person % folds == fold
            others = dirichlet_transitions(
                take(log, ~out), evidence, None, stages if stages > 1 else None
            )
            found[out] = others.urns(evidence, log, person)[out]
        return found

    def urns(self, evidence: Evidence, log: Log, person: np.ndarray) -> np.ndarray:
        """Under this prior: whether the process went on, which each move shows; then where to."""
        at, row, outcome, entry, shown = self.moves(log, evidence.space)
        alpha, shared, support = self.prior.concentration, self.prior.shared, evidence.support
        group = support.group[log.state[at], log.action[at]]
        share = np.where(entry < 0, shared[outcome] / (support.mask @ shared)[group], 1)
        entry = np.where(
            entry < 0, self.entries.row.searchsorted(row, "right") - 1, entry
        )  # elsewhere
        side, found = 2 * row + (self.goes_on[entry] | ~shown), np.ones(len(log))
        sides = np.bincount(2 * self.entries.row + self.goes_on, alpha, 2 * self.visits.size)
        found[at] = urn(person[at], row, side, sides[side], sides[2 * row] + sides[2 * row + 1])
        moved = person[at], side, row * len(shared) + outcome, alpha[entry] * share, sides[side]
        found[at[shown]] *= urn(*(own[shown] for own in moved))
        return found

    def reweighted(self, factor: float) -> Self:
        return replace(self, rows=_rows(self.prior, self.censoring, factor))

    def folds(self, rng: np.random.Generator) -> Iterator[tuple[Weights, Weights]]:
        prior = self.prior
        return fold_means(prior.concentration, prior.count, self.entries.row, rng, self.censoring)


def _rows(prior: RowPrior, censoring: Censoring | None, factor: float = 1) -> Distribution:
    rows = DirichletRows(factor * prior.concentration + prior.count, prior.entries.row)
    return rows if censoring is None else CensoredRows(rows, censoring)


def _censoring(seen: TransitionCounts, prior: RowPrior) -> Censoring | None:
    if not np.any(seen.went_on):
        return None
    return Censoring(_goes_on(prior.entries, len(prior.shared)), np.ravel(seen.went_on))


def dirichlet_transitions(
    log: Log, evidence: Evidence, concentration: float | None, stages: int | None
) -> DirichletPosterior:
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
    rows = _rows(prior, censoring)
    return DirichletPosterior(
        prior.entries,
        layout,
        rows=rows,
        visits=visits,
        prior=prior,
        censoring=censoring,
        learned=concentration is None,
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
