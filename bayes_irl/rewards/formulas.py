"""A formula as a sum of terms, each over as few cells as it needs."""

import ast
from collections.abc import Collection, Iterator

import numpy as np
from jaxtyping import Float

from bayes_irl.data.formula import Formula, names_in
from bayes_irl.rewards.cells import (
    LARGE,
    OUTCOME_AXES,
    Cells,
    Classes,
    Domain,
    Term,
    classes,
    equal_rows,
    unnamed_ending,
)


def formula_terms(text: str, domain: Domain, what: str) -> list[Term]:
    formula = checked(text, domain, what)
    outcome = frozenset(domain.on(*OUTCOME_AXES))
    try:
        parts = [formula.part(tree) for tree in summands(formula.tree, outcome)]
    except RecursionError:
        parts = [formula]
    terms = []
    for part in parts:
        cells, values = on_cells(part, domain)
        if cells.unnamed is not None and np.isnan(values[..., cells.unnamed]).any():
            raise unnamed_ending(what)
        terms.append(cells.finite_term(values, what, "Use where(condition, a, b) to avoid that."))
    return terms


def checked(text: str, domain: Domain, what: str, parameters: Collection[str] = ()) -> Formula:
    """A formula whose columns and labels are all the domain's, but for its `parameters`."""
    formula = Formula(text, what, domain.space.orders)
    domain.require(formula.names.difference(parameters), what)
    formula.check(domain.labels | dict.fromkeys(parameters, np.zeros(1)))
    return formula


def on_cells(
    formula: Formula, domain: Domain
) -> tuple[Cells, Float[np.ndarray, "#stage row column"]]:
    """A formula's values; NaN where they depend on the state of an unnamed ending."""
    cells = domain.cells(formula.names, formula.what, _pairs_told_apart(formula, domain))
    return cells, values_on(formula, cells, domain)


def values_on(
    formula: Formula, cells: Cells, domain: Domain
) -> Float[np.ndarray, "#stage row column"]:
    """`on_cells`, for cells that are known to be fine enough."""
    values = np.broadcast_to(formula.unchecked(cells.labels), cells.shape)
    if cells.unnamed is not None:
        ending = {name: np.array(np.nan) for name in domain.on("next_state")}
        ending |= {name: np.array(True) for name in domain.on("terminated")}
        values = values.copy()
        values[..., [cells.unnamed]] = formula.unchecked(cells.labels | ending, unknown=True)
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


def _pairs_told_apart(formula: Formula, domain: Domain) -> Classes:
    """Pairs are alike when each piece that ignores the outcome is: `state > 9` makes two kinds."""
    pairs = domain.pair_classes(formula.names)
    outcomes = len(domain.outcome_classes(formula.names).first)
    if outcomes == 1 or len(pairs.first) * len(domain.outcomes) <= LARGE:
        return pairs
    keys = []
    for piece in _pieces(formula.tree, frozenset(domain.on(*OUTCOME_AXES))):
        part = formula.part(piece)
        if isinstance(piece, ast.Name):
            keys.append(domain.pair_classes(part.names).of)
        elif part.names:
            cells = domain.cells(part.names, formula.what)
            values = np.broadcast_to(part.unchecked(cells.labels), cells.shape)
            keys.append(equal_rows(values[..., 0].T).of[cells.pairs.of])
    return classes(len(domain.state), keys)


def _pieces(tree: ast.expr, outcome: frozenset[str]) -> Iterator[ast.expr]:
    """The largest subtrees that ignore the outcome."""
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Tuple) or names_in(node) & outcome:
            waiting += node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        elif isinstance(node, ast.expr):
            yield node
