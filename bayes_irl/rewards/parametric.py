"""Rewards with parameters, as JAX functions from the parameters' values to the planner's `Task`.

A formula is cut in two. Each largest piece without a parameter is evaluated once, in NumPy, where
labels and text are at home. What is left is arithmetic on those pieces and the parameters, which
JAX traces. The pieces are arguments, so logs of one shape share a compiled program.
"""

import ast
import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.limits import check_memory
from bayes_irl.data.formula import Formula, names_in
from bayes_irl.planning.task import Task
from bayes_irl.rewards.cells import OUTCOME_AXES, TOO_LARGE, Cells, Domain, classes, unnamed_ending
from bayes_irl.rewards.factored import Rewards, Support
from bayes_irl.rewards.formulas import checked, on_cells, summands, values_on
from bayes_irl.rewards.task import make_task

Values = Mapping[str, Any]
Rule = Callable[[Values, Values], Any]
"""From the parameters and a term's pieces to its value in each cell."""

_STEPS = ("ceil", "floor", "int", "round", "sign")
_SMOOTH = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub, ast.UAdd)


class ParametricTerm(NamedTuple):
    """A summand of a reward, and the parameters that it reads."""

    rule: Rule
    pieces: dict[str, np.ndarray]
    cells: Cells
    uses: frozenset[str]

    def at(self, values: Values) -> Float[np.ndarray, "#stage row column"]:
        with jax.enable_x64(True), np.errstate(all="ignore"):
            found = np.asarray(self.rule(values, self.pieces), float)
        return np.broadcast_to(found, self.cells.shape)


def parametric_terms(
    reward: Any, parameters: Collection[str], domain: Domain, what: str
) -> list[ParametricTerm]:
    """A formula or a JAX function, as a sum of terms."""
    for name in sorted(domain.axis.keys() & parameters):
        raise InputError(f"The parameter {name!r} has the name of a column. Rename the parameter.")
    if callable(reward):
        return [_function_term(reward, parameters, domain, what)]
    for name in sorted(Formula(reward, what).names - {*parameters, *domain.axis, "stage"}):
        raise InputError(
            f"{what}: {name!r} is neither a column nor in parameters=. "
            f"{suggest(name, [*parameters, *domain.axis])}"
        )
    formula = checked(reward, domain, what, parameters)
    try:
        trees = summands(formula.tree, frozenset(domain.on(*OUTCOME_AXES)))
        return [_formula_term(formula.part(tree), parameters, domain) for tree in trees]
    except RecursionError:
        formula.refuse("the formula is too long or too deeply nested. Group it in brackets.")


def check_finite(terms: Sequence[ParametricTerm], values: Values, what: str, mend: str) -> None:
    for term in terms:
        shown = ", ".join(f"{name} = {values[name]:g}" for name in sorted(term.uses))
        term.cells.finite_term(term.at(values), f"{what}, at {shown}," if shown else what, mend)


def anywhere(parameters: Collection[str]) -> dict[str, float]:
    """Values between 0.3 and 0.7, at which no two terms cancel by accident."""
    return {name: 0.3 + 0.4 * (np.sqrt(at + 0.37) % 1) for at, name in enumerate(parameters)}


@dataclass(frozen=True)
class _Arithmetic:
    """A formula in parameters and pieces. Equal ones share their compiled programs."""

    key: str
    formula: Formula = field(compare=False)

    def __call__(self, values: Values, pieces: Values) -> Any:
        return self.formula.unchecked({**values, **pieces})


def _formula_term(formula: Formula, parameters: Collection[str], domain: Domain) -> ParametricTerm:
    uses, fixed = formula.names.intersection(parameters), copy.deepcopy(formula.tree)
    _refuse_steps(formula, uses)
    values = anywhere(parameters)
    fixed = _rewritten(fixed, uses, lambda piece: piece, lambda name: ast.Constant(values[name]))
    cells, table = on_cells(formula.part(fixed), domain)
    if np.flatnonzero(np.isnan(table).any(axis=(0, 1))).tolist() == [cells.unnamed]:
        raise unnamed_ending(formula.what)
    pieces: dict[str, np.ndarray] = {}

    def evaluated(piece: ast.expr) -> ast.expr:
        found = values_on(formula.part(piece), cells, domain)
        if cells.unnamed is not None:  # the check above showed that the reward ignores it there
            found = np.where(
                np.isnan(found) & (np.arange(table.shape[2]) == cells.unnamed), 0, found
            )
        pieces[name := str(len(pieces))] = np.array(found)
        return ast.Name(name, ast.Load())

    tree = _rewritten(
        copy.deepcopy(formula.tree), uses, evaluated, lambda n: ast.Name(n, ast.Load())
    )
    return ParametricTerm(_Arithmetic(ast.dump(tree), formula.part(tree)), pieces, cells, uses)


def _rewritten(node: Any, parameters: frozenset[str], piece: Callable, parameter: Callable) -> Any:
    """The tree, changed in place: each parameter, and each largest piece without one."""
    if not names_in(node) & parameters:
        return piece(node)
    if isinstance(node, ast.Name):
        return parameter(node.id)
    for name in ("left", "right", "operand", "test", "body", "orelse"):
        if hasattr(node, name):
            setattr(node, name, _rewritten(getattr(node, name), parameters, piece, parameter))
    if isinstance(node, ast.Call):
        node.args = [_rewritten(part, parameters, piece, parameter) for part in node.args]
    return node


def _refuse_steps(formula: Formula, parameters: frozenset[str]) -> None:
    """A parameter under a comparison or a rounding has no gradient to be found by."""
    for node in ast.walk(formula.tree):
        match node:
            case ast.IfExp(test=part) | ast.Call(ast.Name("where"), [part, *_]):
                inside = names_in(part)
            case ast.Call(ast.Name(name)) if name in _STEPS:
                inside = names_in(node)
            case ast.BinOp(op=op) | ast.UnaryOp(op=op) if not isinstance(op, _SMOOTH):
                inside = names_in(node)
            case ast.Compare() | ast.BoolOp():
                inside = names_in(node)
            case _:
                continue
        for name in sorted(inside & parameters):
            formula.refuse(
                f"the parameter {name} is inside a condition or a rounding, so the reward jumps "
                f"as it changes. Use a continuous form, such as max(x - {name}, 0) or tanh."
            )


class _Named(dict):
    """Values by key or by attribute. It notes which were read."""

    def __init__(self, values: Values) -> None:
        super().__init__(values)
        self._read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self._read.add(name)
        return super().__getitem__(name)

    __getattr__ = __getitem__

    def __call__(self) -> frozenset[str]:
        return frozenset(self._read)


def call_reward(function: Callable, parameters: Values, columns: Values) -> Any:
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

    def __call__(self, values: Values, pieces: Values) -> Any:
        found = jnp.asarray(call_reward(self.function, values, self.columns), float)
        return found.reshape(self.shape if found.ndim else ())


def _function_term(
    function: Callable, parameters: Collection[str], domain: Domain, what: str
) -> ParametricTerm:
    values = _Named(anywhere(parameters))
    columns = _Named({name: labels[:1].copy() for name, labels in domain.labels.items()})
    try:
        with jax.enable_x64(True), np.errstate(all="ignore"):
            call_reward(function, values, columns)
            cells = domain.cells(columns(), what)
            flat = {k: np.broadcast_to(x, cells.shape).flatten() for k, x in cells.labels.items()}
            rule = _Function(function, flat, cells.shape)
            jax.eval_shape(rule, dict(values), {})
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{what} raised {type(error).__name__}: {error}. Write it with jax.numpy, so that it "
            "returns one number for each row of the columns. Its arguments are named after "
            f"parameters ({', '.join(parameters)}) and columns ({', '.join(domain.axis)})."
        ) from error
    if cells.unnamed is not None:
        raise unnamed_ending(what)
    return ParametricTerm(rule, {}, cells, values() or frozenset(parameters))


def table_term(table: Float[np.ndarray, "state action"], domain: Domain) -> ParametricTerm:
    """A reward of the pair that has no parameter."""
    cells = domain.cells(domain.on("state", "action"), "the table")
    values = table[domain.state, domain.action][cells.pairs.first][None, :, None]
    rule = _Arithmetic("table", Formula("table", "the table"))
    return ParametricTerm(rule, {"table": values.astype(float)}, cells, frozenset())


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _evaluate(rule: Rule, values: Values, pieces: Values) -> Array:
    return jnp.asarray(rule(values, pieces), float)


@_evaluate.defjvp
def _differentiate(rule: Rule, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Forward, so that what `where` leaves out cannot spoil a gradient; 0 · ∞ counts as 0."""
    slopes = jax.jacfwd(lambda values: jnp.asarray(rule(values, primals[1]), float))(primals[0])
    found = _evaluate(rule, *primals)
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

    def table(self, values: Values) -> Array:
        cells = jnp.broadcast_to(_evaluate(self.rule, dict(values), self.pieces), self.shape)
        if self.column is None:
            return jnp.where(self.row < 0, 0, cells[..., 0][:, self.row])
        return cells[:, self.row][..., self.column]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ParametricTask:
    """A task whose rewards wait for the parameters. `blank` is the task with rewards of 0."""

    blank: Task
    rewards: tuple[tuple[_Placed, ...], ...]

    def at(self, values: Values) -> Task:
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
    temperature: float | None,
) -> ParametricTask:
    space, pairs = domain.space, (domain.state, domain.action)
    tied = [term.cells for terms in rewards for term in terms if term.cells.shape[2] > 1]
    group = np.zeros(space.shape, int)
    group[pairs] = classes(len(domain.state), (cells.pairs.of for cells in tied)).of
    shape = (1, int(group.max()) + 1, len(space.next_state), len(rewards))
    check_memory(200.0 * np.prod(shape, dtype=float), "The reward", TOO_LARGE)
    zeros = Rewards(np.zeros((1, *space.shape, len(rewards))), np.zeros(shape), group)
    blank = make_task(
        zeros, support, legal, horizon=domain.horizon, discount=discount, temperature=temperature
    )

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
