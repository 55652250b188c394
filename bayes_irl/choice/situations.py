"""Choice situations: what the expert sees at a decision, and what a formula is worth there.

Terms in the state alone are a table, as in a screen. Terms that read a covariate are evaluated on
situations, which lie over (action, moment, state). A *moment* is a stage with one value of each
covariate. A *context* is one value of those covariates that are *steady* within episodes, and has
a plan of its own. The others are *fresh*: a planner takes them for new draws from the log's rows.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Bool, Float, Int

from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.data.formula import Formula, describe
from bayes_irl.data.log import Log, place
from bayes_irl.rewards.cells import OUTCOME_AXES, Domain, classes
from bayes_irl.rewards.formulas import (
    Arguments,
    ParametricTerm,
    Rule,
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
_LEAST_SAMPLES = 48

Columns = dict[str, np.ndarray]  # each over (#action, decision)


class Part(NamedTuple):
    """A summand that reads covariates: the columns that it `reads`, and the parameters it `uses`."""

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
        return frozenset().union(*(term.uses for term in (*self.table, *self.parts)))

    @property
    def reads(self) -> frozenset[str]:
        return frozenset().union(*(part.reads for part in self.parts))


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
            f"{what} has a term in both a covariate and {min(found.reads & outcome)}. Write it as a "
            "sum whose terms read one or the other, or make the covariate a state column."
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
        self.fresh = fresh or self._sampled(_SAMPLED_CELLS // allowed.size)
        steady = (x for name, x in self.columns.items() if name not in self.fresh.columns)
        self.contexts = classes(len(log), (row for column in steady for row in column))

    def _sampled(self, most: int) -> Fresh:
        """All the distinct rows if they are few, or else evenly spaced quantiles of them."""
        log, most = self.log, max(most, _LEAST_SAMPLES)
        within = log.episode[1:] == log.episode[:-1]

        def varies(x: np.ndarray) -> bool:
            now, last = x[:, 1:], x[:, :-1]
            return (
                not within.any() or ((now != last) & ((now == now) | (last == last)) & within).any()
            )

        fresh = {name: x for name, x in self.columns.items() if varies(x)}
        pool = np.linspace(0, len(log) - 1, min(len(log), 20 * _SAMPLED_CELLS)).astype(int)
        keys = [row for x in fresh.values() for row in x[:, pool]]
        kinds = classes(len(pool), keys)
        weight = np.bincount(kinds.of, None if log.weight is None else log.weight[pool])
        chosen = kinds.first
        if len(chosen) > most:
            order = np.lexsort([key[chosen] for key in keys if key.dtype.kind in "bf"] or [chosen])
            levels = (np.arange(most) + 0.5) / most * weight.sum()
            chosen, weight = (
                chosen[order][weight[order].cumsum().searchsorted(levels)],
                np.ones(most),
            )
        return Fresh({name: x[:, pool[chosen]] for name, x in fresh.items()}, weight / weight.sum())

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
    ) -> Situations:
        """In each moment's own `state`, or else in every state."""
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
        if state.shape[1] > 1:  # a state need not suit every moment
            legal = np.where(legal.any(axis=0), legal, allowed)
        terms = tuple(tuple(_placed(part, labels, shape) for part in some) for some in payoffs)
        context = self.contexts.of[moments.decision]
        return Situations(context[:, None], moments.stage[:, None], state, legal, terms)

    def check_choices(self, decisions: Int[np.ndarray, " decision"]) -> None:
        """Refuse a rule that leaves a logged decision no action."""
        if self.legal or OFFERED in self.columns:
            moments = Moments(decisions, self.log.stage[decisions])
            stuck = ~self.situations(moments, [], self.log.state[decisions, None]).legal.any(axis=0)
            if stuck.any():
                where = place(self.log, decisions[stuck.argmax()])
                raise InputError(f"{where}: legal leaves no action here. Allow at least one.")

    def check_missing(
        self, moments: Moments, found: Situations, parts: Sequence[Part], values: Arguments
    ) -> None:
        """Refuse a missing covariate that a legal action needs, in the log's own decisions."""
        for part, term in zip(parts, (x for some in found.terms for x in some), strict=True):
            if all(np.isfinite(piece).all() for piece in term.pieces.values()) and term.pieces:
                continue
            labels = {k: x for k, x in self.labels(moments, found.state).items() if k in part.reads}
            missing = reduce(np.logical_or, map(pd.isna, labels.values()))
            wrong = found.legal & missing & np.isnan(on_host(term.rule, values, term.pieces))
            if wrong.any():
                moment, action, state = np.argwhere(wrong.swapaxes(0, 1))[0]
                raise InputError(
                    f"{place(self.log, moments.decision[moment], action)}: {part.what} needs a "
                    f"covariate that is missing{describe(labels, wrong.shape, (action, moment, state))}. "
                    "Fill it in, or rule that action out."
                )


def _placed(part: Part, labels: Columns, shape: tuple[int, int, int]) -> SituationTerm:
    uses = tuple(sorted(part.uses))
    if isinstance(part.form, Formula):
        rule, pieces = separate(part.form, uses, lambda piece: piece.unchecked(labels))
        return SituationTerm(pieces, rule, uses)
    read = {name: labels[name] for name in part.reads}
    return SituationTerm({}, function_rule(part.form, uses, read, shape, part.what), uses)
