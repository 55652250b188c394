"""The one compiler of formulas: a sum of terms, each over as few cells as it needs.

A term is cut in two. Each largest piece without a parameter is evaluated once, in NumPy, where
labels and text are at home. What is left is arithmetic on those pieces and the parameters, which
JAX can trace. The pieces are arguments, so logs of one shape share a compiled program. A fixed
reward is one with no parameters, and so with a single piece.
"""

import ast
import copy
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from bayes_irl._util.compiled import our_modes
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.formula import Formula, names_in
from bayes_irl.data.log import NO_COLUMN
from bayes_irl.rewards.cells import (
    LARGE,
    OUTCOME_AXES,
    Cells,
    Domain,
    Term,
    classes,
    equal_rows,
    unnamed_ending,
)

Arguments = Mapping[str, Any]
Rule = Callable[[Arguments, Arguments], Any]
"""From the parameters and a term's pieces to its value in each cell."""

KEEP_FINITE = "Use where(condition, a, b) to avoid that."
_STEPS = ("ceil", "floor", "int", "round", "sign")
_SMOOTH = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub, ast.UAdd)


class ParametricTerm(NamedTuple):
    """A summand of a reward, and the parameters that it reads."""

    rule: Rule
    pieces: dict[str, np.ndarray]
    cells: Cells
    uses: frozenset[str]

    def at(self, values: Arguments) -> Float[np.ndarray, "#stage row column"]:
        return np.broadcast_to(on_host(self.rule, values, self.pieces), self.cells.shape)


def on_host(rule: Rule, values: Arguments, pieces: Arguments) -> np.ndarray:
    with our_modes(), np.errstate(all="ignore"):
        return np.asarray(rule(values, pieces), float)


def formula_terms(text: str, domain: Domain, what: str) -> list[Term]:
    """A formula with no parameters."""
    terms = compile_formula(checked(text, domain, what), (), domain)
    return [term.cells.finite_term(term.at({}), what, KEEP_FINITE) for term in terms]


def checked(
    text: str,
    domain: Domain,
    what: str,
    parameters: Collection[str] = (),
    covariates: Arguments | None = None,
) -> Formula:
    """A formula whose names are all parameters, covariates or the domain's columns."""
    formula = Formula(text, what, domain.space.orders)
    columns = {**domain.labels, **(covariates or {})}
    if unknown := formula.names - {*parameters, *columns, "stage"}:
        name, known = min(unknown), [x for x in (*parameters, *columns) if NO_COLUMN not in x]
        fault = f"there is no column {name!r}"
        if parameters:
            fault = f"{name!r} is neither a column nor in parameters="
        raise InputError(f"{what}: {fault}. {suggest(name, known)}")
    domain.require(formula.names.difference(parameters, covariates or ()), what)
    formula.check(columns | dict.fromkeys(parameters, np.zeros(1)))
    return formula


def compile_formula(
    formula: Formula, parameters: Collection[str], domain: Domain
) -> list[ParametricTerm]:
    parts = split(formula, frozenset(domain.on(*OUTCOME_AXES)))
    return [_term(part, parameters, domain) for part in parts]


def split(formula: Formula, names: frozenset[str]) -> list[Formula]:
    """Summands, such that as little as possible stands in those that read the `names`."""
    try:
        return [formula.part(tree) for tree in summands(formula.tree, names)]
    except RecursionError:
        return [formula]


def anywhere(parameters: Collection[str]) -> dict[str, float]:
    """Values between 0.3 and 0.7, at which no two terms cancel by accident."""
    return {name: 0.3 + 0.4 * (np.sqrt(at + 0.37) % 1) for at, name in enumerate(parameters)}


@dataclass(frozen=True)
class _Arithmetic:
    """A formula in parameters and pieces. Equal ones share their compiled programs."""

    key: str
    formula: Formula = field(compare=False)

    def __call__(self, values: Arguments, pieces: Arguments) -> Any:
        return self.formula.unchecked({**values, **pieces})


def separate(
    formula: Formula, parameters: Collection[str], evaluate: Callable[[Formula], np.ndarray]
) -> tuple[Rule, dict[str, np.ndarray]]:
    """The arithmetic that is left once `evaluate` has given each piece, and those pieces."""
    uses = formula.names.intersection(parameters)
    _refuse_steps(formula, uses)
    pieces: dict[str, np.ndarray] = {}

    def without_pieces(node: Any) -> ast.expr:
        if not names_in(node) & uses:
            name = str(len(pieces))
            pieces[name] = np.array(evaluate(formula.part(node)), float)
            return ast.Name(name, ast.Load())
        node = copy.copy(node)
        for child in ("left", "right", "operand", "test", "body", "orelse"):
            if hasattr(node, child):
                setattr(node, child, without_pieces(getattr(node, child)))
        if isinstance(node, ast.Call):
            node.args = [without_pieces(argument) for argument in node.args]
        return node

    try:
        tree = without_pieces(formula.tree)
        return _Arithmetic(ast.dump(tree), formula.part(tree)), pieces
    except RecursionError:
        formula.refuse("the formula is too long or too deeply nested. Group it in brackets.")


def _term(formula: Formula, parameters: Collection[str], domain: Domain) -> ParametricTerm:
    uses = formula.names.intersection(parameters)
    cells = cells_for(formula, domain, uses)
    table = values_on(formula, cells, domain, **anywhere(parameters))
    unknown = np.isnan(table).any(axis=(0, 1))
    if np.flatnonzero(unknown).tolist() == [cells.unnamed]:
        raise unnamed_ending(formula.what)
    ending = np.arange(len(unknown)) == cells.unnamed

    def evaluate(piece: Formula) -> np.ndarray:
        """The check above showed that the term ignores a piece that an unnamed ending hides."""
        if not uses:
            return table
        found = values_on(piece, cells, domain)
        return np.where(np.isnan(found) & ending, 0, found)

    return ParametricTerm(*separate(formula, uses, evaluate), cells, uses)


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
        if inside & parameters:
            name = min(inside & parameters)
            formula.refuse(
                f"the parameter {name} is inside a condition or a rounding, so the reward jumps "
                f"as it changes. Use a continuous form, such as max(x - {name}, 0) or tanh."
            )


def values_on(
    formula: Formula, cells: Cells, domain: Domain, /, **parameters: Any
) -> Float[np.ndarray, "#stage row column"]:
    """A formula's values; NaN where they depend on the state of an unnamed ending."""
    columns = cells.labels | parameters
    values = np.broadcast_to(formula.unchecked(columns), cells.shape)
    if cells.unnamed is not None:
        columns |= {name: np.array(np.nan) for name in domain.on("next_state")}
        columns |= {name: np.array(True) for name in domain.on("terminated")}
        values = values.copy()
        values[..., [cells.unnamed]] = formula.unchecked(columns, unknown=True)
    return values


def summands(tree: ast.expr, outcome: frozenset[str]) -> list[ast.expr]:
    """Split at + and -, also under a factor that ignores the outcome."""
    if not names_in(tree) & outcome:
        return [tree]
    match tree:
        case ast.BinOp(left, ast.Add(), right):
            return summands(left, outcome) + summands(right, outcome)
        case ast.BinOp(left, ast.Sub(), right):
            return summands(left, outcome) + summands(ast.UnaryOp(ast.USub(), right), outcome)
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return [ast.UnaryOp(sign, part) for part in summands(operand, outcome)]
        case ast.BinOp(left, ast.Mult() | ast.Div() as op, right) if not names_in(right) & outcome:
            return [ast.BinOp(part, op, right) for part in summands(left, outcome)]
        case ast.BinOp(left, ast.Mult() as op, right) if not names_in(left) & outcome:
            return [ast.BinOp(left, op, part) for part in summands(right, outcome)]
    return [tree]


def cells_for(formula: Formula, domain: Domain, parameters: frozenset[str] = frozenset()) -> Cells:
    """Cells that are fine enough for a formula, whatever its parameters are.

    In a large problem, pairs are alike when each piece is that reads neither the outcome nor a
    parameter: `state > 9` makes two kinds.
    """
    names = formula.names - parameters
    pairs, outcomes = domain.pair_classes(names), domain.outcome_classes(names)
    if len(outcomes.first) == 1 or len(pairs.first) * len(domain.outcomes) <= LARGE:
        return domain.cells(names, formula.what)
    keys = []
    for piece in _pieces(formula.tree, parameters.union(domain.on(*OUTCOME_AXES))):
        part = formula.part(piece)
        if isinstance(piece, ast.Name):
            keys.append(domain.pair_classes(part.names).of)
        elif part.names:
            cells = domain.cells(part.names, formula.what)
            keys.append(equal_rows(values_on(part, cells, domain)[..., 0].T).of[cells.pairs.of])
    return domain.cells(names, formula.what, classes(len(domain.state), keys))


def _pieces(tree: ast.expr, names: frozenset[str]) -> Iterator[ast.expr]:
    """The largest subtrees that read none of the names."""
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Tuple) or names_in(node) & names:
            waiting += node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        elif isinstance(node, ast.expr):
            yield node
