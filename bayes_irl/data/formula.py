"""Users' formulas over columns: Python's arithmetic and logic, cell by cell, and nothing else.

The text is parsed once and every node is checked against a short list before anything runs.
Arithmetic is in floats, so the work is at most the formula's length times the number of cells.
"""

import ast
import contextlib
import copy
import functools
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data import numerals
from bayes_irl.data.labels import plain
from bayes_irl.data.numerals import composed, snapped
from bayes_irl.data.syntax import (
    ARITHMETIC,
    COMPARISONS,
    FUNCTIONS,
    PIECES,
    Parser,
    both,
    either,
    is_bitwise,
    namespace,
    where,
)

Columns = Mapping[str, np.ndarray]
Orders = Mapping[str, tuple[str, ...]]

_LONGEST = 20_000
_TOO_DEEP = "the formula is too long or too deeply nested. Group it in brackets."


class Formula:
    """A checked formula. `what` names it in messages, as in "reward 'rust'".

    Text compares alphabetically, but for dates, and for the columns whose labels `orders` lists
    from low to high.
    """

    def __init__(self, text: str, what: str, orders: Orders | None = None) -> None:
        self.text, self.what, self.orders = text, what, orders or {}
        if not isinstance(text, str) or not text.strip():
            self.refuse("write a formula, as text.")
        if len(text) > _LONGEST:
            self.refuse(f"a formula has at most {_LONGEST:,} characters.")
        try:
            self.tree = Parser(text, self.refuse).parse()
        except (RecursionError, MemoryError):
            self.refuse(_TOO_DEEP)
        self.names = names_in(self.tree)

    def evaluate(self, columns: Columns) -> Float[np.ndarray, "*cell"]:
        """The formula's value in each cell of the columns, which broadcast together."""
        self.check(columns)
        shape = np.broadcast_shapes(*(np.shape(column) for column in columns.values()))
        values = np.broadcast_to(self.unchecked(columns), shape).copy()
        if not np.isfinite(values).all():
            cell = tuple(np.argwhere(~np.isfinite(values))[0])
            place = describe({name: columns[name] for name in sorted(self.names)}, shape, cell)
            self.refuse(f"the value is {values[cell]}{place}. Use where(condition, a, b) there.")
        return values

    def test(self, columns: Columns) -> Bool[np.ndarray, "*cell"]:
        """Where the formula holds."""
        return np.asarray(self.evaluate(columns) != 0)

    def check(self, columns: Columns) -> None:
        """Refuse a name that is no column, and quoted text that is no label of its column."""
        if unknown := sorted(self.names - columns.keys()):
            self.refuse(f"there is no column {unknown[0]!r}. {suggest(unknown[0], columns)}")
        for name, label in self.labels():
            labels = _operand(pd.unique(np.ravel(columns[name])))
            known = labels[~pd.isna(labels)].tolist()
            are_dates = numerals.are_times([label]) and numerals.are_times(known)
            declared = label in self.orders.get(name, ())
            if _is_text(labels) and label not in known and not (are_dates or declared):
                self.refuse(f"{name} is never {label!r}. {suggest(label, known)}")

    def labels(self) -> list[tuple[str, str]]:
        """Each (column, text) that the formula tests for equality."""
        if not re.search("['\"‘“]", self.text):
            return []
        return [pair for node in ast.walk(self.tree) for pair in _labels_in(node)]

    def unchecked(self, columns: Columns, unknown: bool = False) -> Float[np.ndarray, "*cell"]:
        """The values, finite or not, over the axes that the formula uses.

        With `unknown`, NaN in a column stands for any value: a comparison with it gives NaN,
        and zero times it gives zero. JAX arrays may stand in arithmetic and in functions,
        though not in comparisons or logic.
        """
        evaluator = _Evaluator(self, columns, unknown)
        try:
            with np.errstate(all="ignore"):
                return evaluator.number(self.tree)
        except RecursionError:
            self.refuse(_TOO_DEEP)

    def part(self, tree: ast.expr) -> "Formula":
        """A formula made of pieces of this one's tree, which speaks for it in messages."""
        part = copy.copy(self)
        part.tree, part.names = tree, names_in(tree)
        return part

    def refuse(self, reason: str) -> NoReturn:
        text = str(self.text).strip()
        shown = text if len(text) <= 80 else f"{text[:77]}..."
        raise InputError(f'{self.what}, "{shown}": {reason}') from None


def describe(columns: Columns, shape: tuple[int, ...], cell: tuple[int, ...]) -> str:
    """One cell in words, such as " where state = 3, action = 'keep'"."""
    labels = {name: np.broadcast_to(column, shape)[cell] for name, column in columns.items()}
    pairs = [f"{name} = {plain(label)!r}" for name, label in labels.items()]
    return f" where {', '.join(pairs)}" if pairs else ""


def substitute(text: str, values: Mapping[str, float | str]) -> str:
    """A formula's text with values written in place of some names."""

    def written(piece: re.Match[str]) -> str:
        value = values.get(piece["word"] or piece["name"])
        if value is None:
            return piece[0]
        return repr(value) if isinstance(value, str) or str(value)[0] != "-" else f"({value})"

    return re.sub(PIECES.pattern + r"|(?<![\w.])(?P<word>[^\W\d]\w*)\b(?!\s*\()", written, text)


def names_in(tree: ast.AST) -> frozenset[str]:
    """The columns that a tree uses."""
    names, waiting = set(), [tree]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif not isinstance(node, ast.Constant):
            waiting += node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return frozenset(names)


def _labels_in(node: ast.AST) -> list[tuple[str, str]]:
    """Each (column, text) that a comparison tests for equality."""
    if not isinstance(node, ast.Compare):
        return []
    return [
        (column.id, label.value)
        for op, left, right in zip(
            node.ops, [node.left, *node.comparators], node.comparators, strict=False
        )
        if isinstance(op, ast.Eq | ast.NotEq | ast.In | ast.NotIn)
        for item in getattr(right, "elts", [right])
        for column, label in ((left, item), (item, left))
        if isinstance(column, ast.Name) and isinstance(label, ast.Constant)
        if isinstance(label.value, str)
    ]


def _operand(column: Any) -> np.ndarray:
    """A column as numbers, or else as objects that are text, numbers or None.

    Integers that floats would round stay Python's.
    """
    values = namespace(column).asarray(column)
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind in "Mm":
        values = np.asarray(pd.Index(values.ravel()).astype(str)).reshape(values.shape)
    codes, distinct = pd.factorize(values.astype(object).ravel())
    labels = [x if isinstance(x, numbers.Real | np.bool_) else composed(str(x)) for x in distinct]
    if any(isinstance(label, str) for label in labels):
        return np.array([*labels, None], object)[codes].reshape(values.shape)
    kind = object if any(isinstance(x, int) and abs(x) > 2**53 for x in labels) else None
    filled = np.array([*labels, np.nan] if (codes < 0).any() else labels, kind)
    return filled[codes].reshape(values.shape)


def _is_text(value: Any) -> bool:
    values = namespace(value).asarray(value)
    if values.dtype.kind != "O":
        return values.dtype.kind == "U"
    return any(isinstance(label, str) for label in values.flat)


class _Evaluator:
    """The value over arrays of each kind of node that the parser lets through."""

    def __init__(self, formula: Formula, columns: Columns, unknown: bool) -> None:
        self.columns = {name: _operand(columns[name]) for name in formula.names}
        self.refuse: Callable[[str], NoReturn] = formula.refuse
        self.unknown, self.orders = unknown, formula.orders

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.columns[name]
            case ast.UnaryOp(_, operand):
                return self.apply(node, self.number(operand))
            case ast.BinOp():
                return self.binary(node)
            case ast.BoolOp(op, values):
                return functools.reduce(ARITHMETIC[type(op)], map(self.number, values))
            case ast.Compare():
                return self.chain(node)
            case ast.IfExp(test, yes, no):
                return where(*map(self.number, (test, yes, no)))
            case ast.Call(ast.Name(name), arguments):
                return FUNCTIONS[name][0](*map(self.number, arguments))
        raise TypeError(f"a formula cannot hold {ast.dump(node)}")

    def number(self, node: ast.expr) -> np.ndarray:
        value = self.value(node)
        if isinstance(value, str):
            self.refuse(f"{value!r} is text, not a number. Put a column's name in `backticks`.")
        if _is_text(value):
            self.refuse(f"{_holds_text(node, value)}. Compare it with a label, using ==.")
        return namespace(value).asarray(value, float)

    def binary(self, node: ast.BinOp) -> Any:
        """Runs down the left operands in a loop, so that a long sum needs no deep stack."""
        steps = [node]
        while isinstance(steps[-1].left, ast.BinOp):
            steps.append(steps[-1].left)
        value = self.number(steps[-1].left)
        for step in reversed(steps):
            value = self.apply(step, value, self.number(step.right))
        return value

    def apply(self, node: ast.BinOp | ast.UnaryOp, *operands: np.ndarray) -> Any:
        if is_bitwise(node) and any(((x != 0) & (x != 1) & (x == x)).any() for x in operands):
            self.refuse("&, | and ~ take conditions, not numbers. Write and, or, not.")
        value = ARITHMETIC[type(node.op)](*operands)
        if self.unknown and isinstance(node.op, ast.Mult):
            return np.where((operands[0] == 0) | (operands[1] == 0), 0.0, value)
        return value

    def chain(self, node: ast.Compare) -> Any:
        sides = [(side, self.side(side)) for side in (node.left, *node.comparators)]
        links = zip(node.ops, sides, sides[1:], strict=False)
        return functools.reduce(both, (self.link(*link) for link in links))

    def side(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Tuple):
            return [(item, self.side(item)) for item in node.elts]
        match node:
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as whole)):  # exact, however large
                return -whole
        value = self.value(node)
        return snapped(value) if np.asarray(value).dtype.kind == "f" else value

    def link(self, op: ast.cmpop, left: tuple[ast.expr, Any], right: tuple[ast.expr, Any]) -> Any:
        if isinstance(op, ast.In | ast.NotIn):
            found = functools.reduce(either, (self.link(ast.Eq(), left, x) for x in right[1]), 0.0)
            return found if isinstance(op, ast.In) else 1.0 - found
        if self.unknown and (np.all(pd.isna(left[1])) or np.all(pd.isna(right[1]))):
            return np.nan
        self.check_kinds(op, left, right)
        missing = pd.isna(left[1]) | pd.isna(right[1])
        compare = COMPARISONS[type(op)]
        if not (_is_text(left[1]) and _is_text(right[1])):
            value = compare(left[1], right[1])
        elif isinstance(op, ast.Eq | ast.NotEq):
            value = compare(left[1], right[1])
            with contextlib.suppress(InputError):  # a doubtful date still equals its own text
                if times := self.as_times(left, right):
                    value = compare(*times)
        else:
            value = compare(*self.in_order(left, right))
        absent = np.nan if self.unknown else float(isinstance(op, ast.NotEq))
        return np.where(missing, absent, value)

    def in_order(self, *sides: tuple[ast.expr, Any]) -> list[np.ndarray]:
        """Text as its place in a column's own order, if either side has one."""
        names = [node.id for node, _ in sides if isinstance(node, ast.Name)]
        found = (self.orders.get(n) or self.orders.get(n.removeprefix("next_")) for n in names)
        orders = set(filter(None, found))
        if not orders:
            return self.as_times(*sides) or [np.asarray(labels, str) for _, labels in sides]
        if len(orders) > 1:
            self.refuse(f"{' and '.join(names)} have different orders. Compare them with ==.")
        order, ranks = pd.Index(map(composed, orders.pop())), []
        for labels in (np.asarray(labels, object) for _, labels in sides):
            ranks.append(order.get_indexer(labels.ravel()).reshape(labels.shape))
            if len(unplaced := labels[(ranks[-1] < 0) & pd.notna(labels)]):
                label = unplaced[0]
                self.refuse(
                    f"{label!r} has no place in {names[0]}'s order. {suggest(label, order)}"
                )
        return ranks

    def as_times(self, *sides: tuple[ast.expr, Any]) -> list[np.ndarray]:
        """Both sides as times, or nothing if either is other text.

        A quoted day or month stands for all of it. Times are local, unless all name their zone.
        """
        quoted = [labels for _, labels in sides if isinstance(labels, str)]
        if quoted and not numerals.are_times(quoted):
            return []
        coded = [pd.factorize(np.asarray(labels, object).ravel()) for _, labels in sides]
        texts = [list(map(str, distinct)) for _, distinct in coded]
        if not all(map(numerals.are_times, texts)):
            return []
        known = [[t for t in part if t not in numerals.NOT_AVAILABLE] for part in texts]
        local = not all(numerals.has_offset(text) for part in known for text in part)
        unit = "us"
        if quoted and ":" not in quoted[0]:
            unit = "M" if re.fullmatch(r"\d{4}-\d\d|[A-Za-z]+\W+\d{4}", quoted[0]) else "D"
        clocks, found = [numerals.clock_times(part) for part in known], []
        for i, (node, labels) in enumerate(sides):
            try:
                if all(clock is not None for clock in clocks):
                    times = np.asarray(clocks[i])
                else:
                    times = (
                        numerals.dates(known[i], local=local)
                        .tz_localize(None)
                        .to_numpy(f"M8[{unit}]")
                    )
            except numerals.BadDateError as error:
                at, reason = error.args
                name = ast.unparse(node) if isinstance(node, ast.Name) else "a date"
                self.refuse(f"{name} is {known[i][at]!r}, {reason}")
            times = np.append(times, np.array(["NaT"], times.dtype))
            place = np.append(pd.Index(known[i]).get_indexer(texts[i]), -1)
            found.append(times[place[coded[i][0]]].reshape(np.shape(labels)))
        return found

    def check_kinds(self, op: ast.cmpop, *sides: tuple[ast.expr, Any]) -> None:
        """Text is never silently unequal to a number."""
        (node, text), (other, number) = sorted(sides, key=lambda side: not _is_text(side[1]))
        if not _is_text(text) or _is_text(number):
            return
        if isinstance(text, str):
            self.refuse(f"{ast.unparse(other)} is a number, but {text!r} is text. Drop the quotes.")
        mixed = any(isinstance(label, numbers.Real) for label in pd.unique(np.ravel(text)))
        if not (mixed and isinstance(op, ast.Eq | ast.NotEq)):
            self.refuse(f"{_holds_text(node, text)}, not numbers. Put a label in quotes.")


def _holds_text(node: ast.expr, column: np.ndarray) -> str:
    words = [label for label in pd.unique(np.ravel(column)) if isinstance(label, str)]
    example = min(words, key=lambda word: bool(re.fullmatch(r"[-+\d.]+", word)))
    return f"{ast.unparse(node)} holds text, such as {example!r}"
