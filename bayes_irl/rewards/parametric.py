"""Rewards with parameters, as JAX functions from the parameters' values to the planner's `Task`."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from bayes_irl._util.compiled import our_modes
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_memory
from bayes_irl.planning.task import Task
from bayes_irl.rewards.cells import TOO_LARGE, Domain, classes
from bayes_irl.rewards.formulas import Arguments, ParametricTerm, Rule, anywhere
from bayes_irl.rewards.task import Rewards, Support, make_task


def check_finite(terms: Sequence[ParametricTerm], values: Arguments, what: str, mend: str) -> None:
    for term in terms:
        shown = ", ".join(f"{name} = {values[name]:g}" for name in sorted(term.uses))
        term.cells.finite_term(term.at(values), f"{what}, at {shown}," if shown else what, mend)


class _Named(dict):
    """Arguments by key or by attribute. It notes which were read."""

    def __init__(self, values: Arguments) -> None:
        super().__init__(values)
        self._read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)

    __getattr__ = __getitem__


def call_reward(function: Callable, parameters: Arguments, columns: Arguments) -> Any:
    """`function(theta, state, ...)` by name, or else `function(parameters, columns)`."""
    arguments = inspect.signature(function).parameters.values()
    names = [
        each.name for each in arguments if each.default is each.empty or each.name in parameters
    ]
    if len(names) == 2 and not set(names) & set(parameters):
        return function(*(x if isinstance(x, _Named) else _Named(x) for x in (parameters, columns)))
    return function(
        **{name: (parameters if name in parameters else columns)[name] for name in names}
    )


@dataclass(frozen=True, eq=False)
class _Function:
    """A user's function, with its columns as flat NumPy arrays, so that they may hold text."""

    function: Callable
    columns: dict[str, np.ndarray]
    shape: tuple[int, int, int]

    def __call__(self, values: Arguments, pieces: Arguments) -> Any:
        found = jnp.asarray(call_reward(self.function, values, self.columns), float)
        return found.reshape(self.shape if found.ndim else ())


@contextmanager
def _users_code(what: str, parameters: Collection[str], columns: Collection[str]) -> Iterator[None]:
    try:
        with our_modes(), np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{what} raised {type(error).__name__}: {error}. Write it with jax.numpy, so that it "
            "returns one number for each row of the columns. Its arguments are named after "
            f"parameters ({', '.join(parameters)}) and columns ({', '.join(columns)})."
        ) from error


def function_reads(
    function: Callable, parameters: Collection[str], columns: Arguments, what: str
) -> tuple[frozenset[str], frozenset[str]]:
    """The parameters and the columns that a function reads."""
    values = _Named(anywhere(parameters))
    first = _Named({name: np.ravel(labels)[:1].copy() for name, labels in columns.items()})
    with _users_code(what, parameters, columns):
        call_reward(function, values, first)
    return frozenset(values._read or parameters), frozenset(first._read)


def function_rule(
    function: Callable, parameters: Collection[str], labels: Arguments, shape: tuple, what: str
) -> Rule:
    flat = {name: np.broadcast_to(column, shape).flatten() for name, column in labels.items()}
    rule = _Function(function, flat, shape)
    with _users_code(what, parameters, labels):
        jax.eval_shape(rule, anywhere(parameters), {})
    return rule


def parametric_terms(
    function: Callable, parameters: Collection[str], domain: Domain, what: str
) -> list[ParametricTerm]:
    """A JAX function of the parameters, which cannot be split, and so is a single term."""
    uses, reads = function_reads(function, parameters, domain.labels, what)
    cells = domain.named_cells(reads, what)
    rule = function_rule(function, parameters, cells.labels, cells.shape, what)
    return [ParametricTerm(rule, {}, cells, uses)]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def evaluate_rule(rule: Rule, values: Arguments, pieces: Arguments) -> Array:
    return jnp.asarray(rule(values, pieces), float)


@evaluate_rule.defjvp
def _differentiate(rule: Rule, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Forward, so that what `where` leaves out cannot spoil a gradient; 0 · ∞ counts as 0."""
    slopes = jax.jacfwd(lambda values: jnp.asarray(rule(values, primals[1]), float))(primals[0])
    found = evaluate_rule(rule, *primals)
    changes = (jnp.where(jnp.isfinite(x), x, 0) * tangents[0][k] for k, x in slopes.items())
    return found, sum(changes, jnp.zeros_like(found))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Placed:
    """A term, with the place of its cells in a task. Row -1 is for pairs that do not matter."""

    pieces: dict[str, np.ndarray]
    row: Int[np.ndarray, "*pair_or_group"]
    column: Int[np.ndarray, " outcome"] | None  # None if the term ignores the outcome
    rule: Rule = field(metadata={"static": True})
    shape: tuple[int, int, int] = field(metadata={"static": True})

    def table(self, values: Arguments) -> Array:
        cells = jnp.broadcast_to(evaluate_rule(self.rule, dict(values), self.pieces), self.shape)
        if self.column is None:
            return jnp.where(self.row < 0, 0, cells[..., 0][:, self.row])
        return cells[:, self.row][..., self.column]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ParametricTask:
    """A task whose rewards wait for the parameters. `blank` is the task with rewards of 0."""

    blank: Task
    rewards: tuple[tuple[_Placed, ...], ...]

    def at(self, values: Arguments) -> Task:
        def total(zero: Any, by_outcome: bool) -> Array:
            sums = [
                sum((t.table(values) for t in terms if (t.column is not None) == by_outcome), zero)
                for terms in self.rewards
            ]
            return jnp.stack(jnp.broadcast_arrays(*sums), axis=-1)

        pair = total(jnp.zeros(self.blank.pair.shape[:-1]), by_outcome=False)
        arrival = total(jnp.zeros(self.blank.arrival.shape[:-1]), by_outcome=True)
        size = abs(pair).max(axis=(0, 1, 2)) + abs(arrival).max(axis=(0, 1, 2)) + self.blank.size
        return replace(self.blank, pair=pair, arrival=arrival, size=jax.lax.stop_gradient(size))


def parametric_task(
    rewards: Sequence[Sequence[ParametricTerm]],
    domain: Domain,
    legal: Bool[np.ndarray, "state action"],
    support: Support,
    *,
    discount: float,
) -> ParametricTask:
    space, pairs = domain.space, (domain.state, domain.action)
    tied = [term.cells for terms in rewards for term in terms if term.cells.shape[2] > 1]
    group = np.zeros(space.shape, int)
    group[pairs] = classes(len(domain.state), (cells.pairs.of for cells in tied)).of
    shape = (1, int(group.max()) + 1, len(space.next_state), len(rewards))
    check_memory(200.0 * np.prod(shape, dtype=float), "The reward", TOO_LARGE)
    zeros = Rewards(np.zeros((1, *space.shape, len(rewards))), np.zeros(shape), group)
    blank = make_task(zeros, support, legal, horizon=domain.horizon, discount=discount)

    def placed(term: ParametricTerm) -> _Placed:
        cells = term.cells
        if cells.shape[2] == 1:
            row = np.full(space.shape[::-1], -1)
            row[pairs[::-1]] = cells.pairs.of
            return _Placed(term.pieces, row, None, term.rule, cells.shape)
        row, column = np.zeros(len(blank.support), int), np.zeros(shape[2], int)
        row[blank.group[pairs[::-1]]], column[domain.outcomes] = cells.pairs.of, cells.outcomes.of
        return _Placed(term.pieces, row, column, term.rule, cells.shape)

    return ParametricTask(blank, tuple(tuple(map(placed, terms)) for terms in rewards))
