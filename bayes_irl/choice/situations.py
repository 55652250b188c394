"""Choice situations: what the expert sees at a decision, and what a formula is worth there.

Terms in the state alone are a table, as in a screen. Terms that read a covariate are evaluated on
situations, which lie over (action, moment, state). A *moment* is a stage with one value of each
covariate. A *context* is one value of those covariates that are *steady* within episodes, and has
a plan of its own. The others are *fresh*: a planner takes them for new draws from the log's rows.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Bool, Float, Int
from scipy.optimize import nnls

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.formula import Formula, describe
from bayes_irl.data.log import Log, place
from bayes_irl.rewards.cells import OUTCOME_AXES, Domain, classes
from bayes_irl.rewards.formulas import (
    KEEP_FINITE,
    Arguments,
    ParametricTerm,
    Rule,
    anywhere,
    checked,
    compile_formula,
    on_host,
    separate,
    split,
)
from bayes_irl.rewards.parametric import (
    evaluate_rule,
    function_reads,
    function_rule,
    parametric_terms,
)

OFFERED = " offered"
"""Among the covariates, whether a long table has a row for an action. No formula can name it."""

_SAMPLED_CELLS = 4096  # fresh values x pairs
_LEAST_SAMPLES, _MOST_SAMPLES = 48, 256
_POOL = 32_768  # rows from which the samples are taken
_WAVES = 64

Columns = dict[str, np.ndarray]  # each over (#action, decision)


class Part(NamedTuple):
    """A summand that reads covariates. It `reads` columns, and `uses` parameters."""

    form: Formula | Callable
    reads: frozenset[str]
    uses: frozenset[str]
    what: str


class Payoff(NamedTuple):
    """A reward or an outcome."""

    table: list[ParametricTerm]
    parts: list[Part]

    @property
    def uses(self) -> frozenset[str]:
        return frozenset().union(*(x.uses for x in self.table), *(x.uses for x in self.parts))

    @property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*(part.reads for part in self.parts))

    @property
    def reads_outcomes(self) -> bool:
        return any(term.cells.shape[2] > 1 for term in self.table)

    @property
    def reads_stage(self) -> bool:
        return "stage" in self.reads or any(term.cells.shape[0] > 1 for term in self.table)


def compile_payoff(
    form: Any, names: Collection[str], domain: Domain, log: Log, what: str
) -> Payoff:
    """A formula or a JAX function, in the parameters `names`."""
    covariates, outcome = frozenset(log.covariates), frozenset(domain.on(*OUTCOME_AXES))
    if clashes := covariates.union(domain.axis).intersection(names):
        raise InputError(
            f"The parameter {min(clashes)!r} has the name of a column. Rename the parameter."
        )
    if callable(form):
        uses, reads = function_reads(form, names, {**domain.labels, **log.covariates}, what)
        if not reads & covariates:
            return Payoff(parametric_terms(form, names, domain, what), [])
        found = Payoff([], [Part(form, reads, uses, what)])
    else:
        found = Payoff([], [])
        for part in split(checked(form, domain, what, names, log.covariates), covariates):
            if part.names & covariates:
                uses = part.names.intersection(names)
                found.parts.append(Part(part, part.names - uses, uses, what))
            else:
                found.table.extend(compile_formula(part, names, domain))
    if found.reads & outcome:
        raise InputError(
            f"{what} has a term in both a covariate and {min(found.reads & outcome)}. Write it as "
            "a sum whose terms read one or the other, or make the covariate a state column."
        )
    return found


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SituationTerm:
    """A `Part`, on some situations."""

    pieces: dict[str, np.ndarray]
    rule: Rule = field(metadata={"static": True})
    uses: tuple[str, ...] = field(metadata={"static": True})


class Situations(NamedTuple):
    """`terms` has the covariates' terms of each payoff. This is a pytree."""

    context: Int[np.ndarray, "moment 1"]
    stage: Int[np.ndarray, "moment 1"]
    state: Int[np.ndarray, "#moment #state"]
    legal: Bool[np.ndarray, "action moment state"]
    terms: tuple[tuple[SituationTerm, ...], ...]

    def total(self, payoff: int, values: Arguments) -> Float[Array, "action moment state"]:
        """The sum of one payoff's terms, or 0 where an action is not legal."""
        found = (
            evaluate_rule(term.rule, {name: values[name] for name in term.uses}, term.pieces)
            for term in self.terms[payoff]
        )
        return jnp.where(self.legal, sum(found, jnp.zeros(())), 0)

    def looked_up(
        self, table: Float[Array, "#context #stage action state"]
    ) -> Float[Array, "action moment state"]:
        contexts, stages, actions, states = table.shape
        row = self.context.clip(0, contexts - 1) * stages + self.stage.clip(0, stages - 1)
        return jnp.moveaxis(table, 2, 0).reshape(actions, -1)[:, row * states + self.state]


class Moments(NamedTuple):
    """The decision whose covariates each moment has, but for any `sample` of the fresh ones."""

    decision: Int[np.ndarray, " moment"]
    stage: Int[np.ndarray, " moment"]
    sample: Int[np.ndarray, " moment"] | None = None


class Fresh(NamedTuple):
    """The distribution of the fresh covariates: some of the log's rows, and their weights."""

    columns: Columns
    weight: Float[np.ndarray, " sample"]


class Observables:
    """A log's covariates, of which only those that something `reads` count.

    `legal` is a formula in covariates, which narrows the table `allowed`. `fresh` is another log's.
    """

    def __init__(
        self,
        log: Log,
        domain: Domain,
        allowed: Bool[np.ndarray, "state action"],
        legal: Sequence[str],
        reads: Collection[str],
        fresh: Fresh | None = None,
    ) -> None:
        self.log, self.domain, self.allowed = log, domain, allowed
        self.legal = [checked(text, domain, "legal", (), log.covariates) for text in legal]
        for formula in self.legal:
            if other := formula.names - {*log.covariates, *domain.on("state", "action")}:
                formula.refuse(f"it uses {min(other)}, and not only what the expert sees.")
        reads = set(reads).union(*(formula.names for formula in self.legal))
        self.columns: Columns = {k: x.T for k, x in log.covariates.items() if k in reads}
        if log.offered is not None:
            self.columns[OFFERED] = log.offered.T
        self._given = fresh
        self.changing = self._changing() if fresh is None else fresh.columns.keys()
        steady = (x for name, x in self.columns.items() if name not in self.changing)
        self.contexts = classes(len(log), (row for column in steady for row in column))

    def _changing(self) -> Collection[str]:
        """The fresh covariates. If no episode has two decisions, all count as fresh."""
        within = self.log.episode[1:] == self.log.episode[:-1]

        def changes(column: np.ndarray) -> bool:
            now, last = column[:, 1:], column[:, :-1]
            return bool(((now != last) & ~(pd.isna(now) & pd.isna(last)) & within).any())

        return [name for name, x in self.columns.items() if not within.any() or changes(x)]

    @cached_property
    def fresh(self) -> Fresh:
        """All the distinct rows if they are few, or else some that are like them all."""
        if self._given is not None:
            return self._given
        log, columns = self.log, {name: self.columns[name] for name in self.changing}
        most = np.clip(_SAMPLED_CELLS // self.allowed.size, _LEAST_SAMPLES, _MOST_SAMPLES)
        pool = self._typical(columns)
        kinds = classes(len(pool), (row for x in columns.values() for row in x[:, pool]))
        weight = np.bincount(kinds.of, None if log.weight is None else log.weight[pool])
        rows = pool[kinds.first]
        if len(rows) > most:
            values = [row for x in columns.values() for row in x[:, rows]]
            chosen, weight = _herded(values, weight, most)
            rows = rows[chosen]
        return Fresh({name: x[:, rows] for name, x in columns.items()}, weight / weight.sum())

    def _typical(self, columns: Columns) -> Int[np.ndarray, " row"]:
        """Evenly spaced decisions, less those whose state may be why a covariate is missing."""
        log, choices = self.log, self.allowed.sum(axis=1)
        rows = np.arange(len(log)) if log.weight is None else np.flatnonzero(log.weight)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _POOL)).astype(int)]
        missing = np.any([pd.isna(x[:, rows]).any(axis=0) for x in columns.values()], axis=0)
        excused = missing & (choices[log.state[rows]] < choices.max())
        return rows if excused.all() else rows[~excused]

    def grid(self, stages: int, sampled: bool) -> Moments:
        """Every context, at so many stages, and if `sampled` with each sample of fresh values."""
        shape = len(self.contexts.first), stages, len(self.fresh.weight) if sampled else 1
        context, stage, sample = np.indices(shape).reshape(3, -1)
        return Moments(self.contexts.first[context], stage, sample)

    def labels(self, moments: Moments, state: Int[np.ndarray, "#moment #state"]) -> Columns:
        """Every column, over (#action, #moment, #state)."""
        domain = self.domain
        found = {name: domain.labels[name][:, None, None] for name in domain.on("action")}
        found |= {name: domain.labels[name][state][None] for name in domain.on("state")}
        found |= {name: moments.stage[None, :, None] for name in domain.on("stage")}
        found |= {name: x[:, moments.decision, None] for name, x in self.columns.items()}
        if moments.sample is not None:
            found |= {name: x[:, moments.sample, None] for name, x in self.fresh.columns.items()}
        return found

    def situations(
        self,
        moments: Moments,
        payoffs: Sequence[Sequence[Part]],
        state: Int[np.ndarray, "moment 1"] | None = None,
        *,
        closing: bool = False,
    ) -> Situations:
        """In each moment's own `state`, or else in every state.

        A legal action for which a payoff has no value is refused, or with `closing`, is closed.
        """
        state = np.arange(len(self.allowed))[None] if state is None else state
        labels = self.labels(moments, state)
        shape = self.allowed.shape[1], len(moments.stage), state.shape[1]
        pieces = 4 + sum(map(len, payoffs))
        mend = "Use fewer states, or round the covariates that are constant within episodes."
        check_memory(16.0 * pieces * np.prod(shape, dtype=float), "The choice situations", mend)
        allowed = np.broadcast_to(np.moveaxis(self.allowed[state], -1, 0), shape)
        legal = allowed & labels.get(OFFERED, True)
        for formula in self.legal:
            legal = legal & (np.nan_to_num(formula.unchecked(labels)) != 0)

        terms: list[list[SituationTerm]] = [[] for _ in payoffs]
        for own, parts in zip(terms, payoffs, strict=True):
            for part in parts:
                term, wrong = _placed(part, labels, shape)
                if not closing and (wrong & legal).any():
                    self._refuse(part, labels, moments, wrong & legal)
                own.append(term)
                legal = legal & ~wrong
        if state.shape[1] > 1:  # a state need not suit every moment
            legal = np.where(legal.any(axis=0), legal, allowed)
        context, stage = self.contexts.of[moments.decision, None], moments.stage[:, None]
        return Situations(context, stage, state, legal, tuple(map(tuple, terms)))

    def _refuse(self, part: Part, labels: Columns, moments: Moments, wrong: np.ndarray) -> None:
        moment, action, state = np.argwhere(wrong.swapaxes(0, 1))[0]
        cell, read = (action, moment, state), {name: labels[name] for name in sorted(part.reads)}
        start = f"{place(self.log, moments.decision[moment], action)}: {part.what}"
        where = describe(read, wrong.shape, cell)
        if any(pd.isna(np.broadcast_to(x, wrong.shape)[cell]) for x in read.values()):
            raise InputError(
                f"{start} needs a covariate that is missing{where}. Fill it in, or rule that "
                "action out."
            )
        raise InputError(f"{start} has no finite value{where}. {KEEP_FINITE}")

    def check(self, decisions: np.ndarray, payoffs: Sequence[Sequence[Part]]) -> None:
        """Refuse a logged decision that is left no action, or at which a payoff has no value."""
        if not self.columns:
            return
        moments = Moments(decisions, self.log.stage[decisions])
        stuck = ~self.situations(moments, payoffs, self.log.state[decisions, None]).legal.any(
            axis=0
        )
        if stuck.any():
            where = place(self.log, decisions[stuck.argmax()])
            raise InputError(f"{where}: legal leaves no action here. Allow at least one.")


def _herded(columns: list[np.ndarray], weight: np.ndarray, count: int) -> tuple[list, np.ndarray]:
    """Rows, and weights at which their means and those of waves through them are the log's.

    This is herding (Welling 2009): each row is the one that best mends the error so far.
    """
    numbers = pd.DataFrame(
        dict(enumerate(x if x.dtype.kind == "f" else pd.factorize(x)[0] for x in columns))
    )
    z = ((numbers - numbers.mean()) / numbers.std()).fillna(0).to_numpy()
    rng = np.random.default_rng(0)
    angles = z @ rng.normal(size=(len(columns), _WAVES)) / np.sqrt(len(columns))
    features = np.hstack([z, np.cos(angles + rng.uniform(0, np.pi, _WAVES))])
    features = (features - np.average(features, axis=0, weights=weight)).astype(np.float32)
    size, error, chosen = (features**2).sum(axis=1), 0 * features[0], []
    for _ in range(count):
        chosen.append(np.argmin(size + 2 * (features @ error)))
        error += features[chosen[-1]]
    errors = np.vstack([np.ones(count), features[chosen].T])
    return chosen, nnls(errors, np.eye(len(errors))[0], maxiter=100 * count)[0]


def _placed(
    part: Part, labels: Columns, shape: tuple[int, int, int]
) -> tuple[SituationTerm, Bool[np.ndarray, "#action #moment #state"]]:
    """The term, and where the covariates leave it no value. Zero times a missing one is zero."""
    uses, read = tuple(sorted(part.uses)), {name: labels[name] for name in part.reads}
    if not isinstance(part.form, Formula):
        rule = function_rule(part.form, uses, read, shape, part.what)
        wrong = reduce(np.logical_or, map(pd.isna, read.values()))
        if wrong.any():
            wrong = wrong & np.isnan(on_host(rule, anywhere(uses), {}))
        return SituationTerm({}, rule, uses), wrong
    rule, pieces = separate(part.form, uses, lambda piece: piece.unchecked(read, unknown=True))
    wrong = reduce(np.logical_or, (~np.isfinite(piece) for piece in pieces.values()))
    if wrong.any():
        values: Arguments = read | anywhere(uses)
        wrong = wrong & ~np.isfinite(part.form.unchecked(values, unknown=True))
        pieces = {name: np.where(np.isnan(piece), 1, piece) for name, piece in pieces.items()}
    return SituationTerm(pieces, rule, uses), wrong
