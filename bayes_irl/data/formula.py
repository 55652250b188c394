"""Users' formulas over columns: Python's arithmetic and logic, cell by cell, and nothing else.

The text is parsed once and every node is checked against a short list before anything runs.
Arithmetic is in floats, so the work is at most the formula's length times the number of cells.
"""

import ast
import copy
import functools
import numbers
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from simpleeval import SimpleEval

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.numerals import snapped

Columns = Mapping[str, np.ndarray]
Orders = Mapping[str, tuple[str, ...]]

_LONGEST = 20_000
_TRUTH = {"true": True, "TRUE": True, "false": False, "FALSE": False}
_SYMBOLS = {"−": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">=", "≠": "!="}
_PIECES = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|`(?P<name>[^`]*)`"""
    r"""|[‘“](?P<curly>[^’”]*)[’”]|(?P<blank>\#[^\n]*|\s)|[−×·≤≥≠]"""
)


def _namespace(*arrays: Any) -> Any:
    """NumPy, unless an array belongs to another library, as one that JAX is tracing does."""
    spaces = (x.__array_namespace__() for x in arrays if hasattr(x, "__array_namespace__"))
    return next((space for space in spaces if space is not np), np)


def _call(name: str) -> Callable[..., Any]:
    return lambda *arrays: getattr(_namespace(*arrays), name)(*arrays)


def _fold(name: str) -> Callable[..., Any]:
    return lambda *arrays: functools.reduce(_call(name), arrays)


def _where(condition: Any, yes: Any, no: Any) -> Any:
    xp = _namespace(condition, yes, no)
    return xp.where(xp.isnan(condition), np.nan, xp.where(condition, yes, no))


def _and(left: Any, right: Any) -> Any:
    return np.where(right == 0, 0.0, _where(left, right, 0.0))


def _or(left: Any, right: Any) -> Any:
    return np.where(np.isnan(left) & (right == 1), 1.0, _where(left, left, right))


_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: _call("add"), ast.Sub: _call("subtract"), ast.Mult: _call("multiply"),
    ast.Div: _call("divide"), ast.FloorDiv: np.floor_divide, ast.Mod: np.mod,
    ast.Pow: _call("power"), ast.USub: _call("negative"), ast.UAdd: _call("positive"),
    ast.And: _and, ast.BitAnd: _and, ast.Or: _or, ast.BitOr: _or,
    ast.Not: lambda x: _where(x, 0.0, 1.0), ast.Invert: lambda x: _where(x, 0.0, 1.0),
}  # fmt: skip
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_UNARY = ("abs", "ceil", "cos", "exp", "floor", "log", "log10", "log1p", "log2", "round", "sign")
# Each function with its number of arguments; None stands for two or more.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int | None]] = {
    **{name: (_call(name), 1) for name in (*_UNARY, "sin", "sqrt", "tanh")},
    **dict.fromkeys(("min", "minimum"), (_fold("minimum"), None)),
    **dict.fromkeys(("max", "maximum"), (_fold("maximum"), None)),
    "clip": (_call("clip"), 3),
    "float": (_call("positive"), 1),
    "int": (np.trunc, 1),
    "where": (_where, 3),
}
_MENDS: dict[type, str] = {
    ast.BitXor: "^ is not allowed. Write ** for a power.",
    ast.Attribute: "a dot is not allowed. Write log(x) for np.log(x), and put a column whose "
    "name has a dot in `backticks`.",
    ast.Tuple: "a list belongs after `in`. Write decimals with a point, as in 0.5.",
    ast.Is: "`is` is not allowed. Write ==.",
    ast.IsNot: "`is not` is not allowed. Write !=.",
}
_PLAIN = (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.UnaryOp, ast.In, ast.NotIn, ast.Load)


class Formula:
    """A checked formula. `what` names it in messages, as in "reward 'rust'".

    Text compares alphabetically, but for the columns whose labels `orders` lists from low to high.
    """

    def __init__(self, text: str, what: str, orders: Orders | None = None) -> None:
        self.text, self.what, self.orders = text, what, orders or {}
        if not isinstance(text, str) or not text.strip():
            self.refuse("write a formula, as text.")
        if len(text) > _LONGEST:
            self.refuse(f"a formula has at most {_LONGEST:,} characters.")
        try:
            self.tree = _Parser(self).parse()
        except (RecursionError, MemoryError):
            self.refuse("the formula is too long or too deeply nested. Group it in brackets.")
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
        for name in sorted(self.names - columns.keys()):
            self.refuse(f"there is no column {name!r}. {suggest(name, columns)}")
        if not re.search("['\"‘“]", self.text):
            return
        for node in ast.walk(self.tree):
            for name, label in _labels_in(node):
                labels = _operand(pd.unique(np.ravel(columns[name])))
                if _is_text(labels) and label not in labels.tolist():
                    nearest = suggest(label, labels[~pd.isna(labels)])
                    self.refuse(f"{name} is never {label!r}. {nearest}")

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
            self.refuse("the formula is too long or too deeply nested. Group it in brackets.")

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
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in labels.items()}
    return " where " + ", ".join(f"{k} = {v!r}" for k, v in plain.items()) if plain else ""


def substitute(text: str, values: Mapping[str, float | str]) -> str:
    """A formula's text with values written in place of some names."""

    def written(piece: re.Match[str]) -> str:
        value = values.get(piece["word"] or piece["name"])
        if value is None:
            return piece[0]
        return repr(value) if isinstance(value, str) or str(value)[0] != "-" else f"({value})"

    return re.sub(_PIECES.pattern + r"|(?<![\w.])(?P<word>[^\W\d]\w*)\b(?!\s*\()", written, text)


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


class _Parser:
    """Text to a tree that holds only what the evaluator knows."""

    def __init__(self, formula: Formula) -> None:
        self.refuse: Callable[[str], NoReturn] = formula.refuse
        self.quoted: dict[str, str] = {}
        self.source = _PIECES.sub(self.translate, formula.text).strip()

    def translate(self, piece: re.Match[str]) -> str:
        if piece.lastgroup == "name":
            stand_in = f"_backticks_{len(self.quoted)}"
            self.quoted[stand_in] = piece["name"]
            return f" {stand_in} "
        if piece.lastgroup == "curly":
            return repr(piece["curly"])
        return " " if piece.lastgroup == "blank" else _SYMBOLS.get(piece[0], piece[0])

    def parse(self) -> ast.expr:
        try:
            tree = ast.parse(self.source, mode="eval").body
        except (SyntaxError, ValueError) as error:
            if re.search(r"(?<![=!<>])=(?!=)", _PIECES.sub(" ", self.source)):
                self.refuse("a single = is not allowed. Compare with ==, <= or >=.")
            self.refuse(
                f"this cannot be read ({getattr(error, 'msg', error)}). Write it as in Python, "
                "with *, and, or, not; put a column whose name has spaces or signs in `backticks`."
            )
        return self.visit(tree)

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Name):
            return self.name(node)
        if isinstance(node, ast.Constant) and isinstance(node.value, str | int | float):
            if isinstance(node.value, int) and node.value.bit_length() > 1023:
                node.value = np.inf
        elif isinstance(node, ast.Call):
            self.check_call(node)
            node.args = [self.visit(argument) for argument in node.args]
        elif isinstance(node, ast.Compare):
            self.comparison(node)
        elif isinstance(node, _PLAIN) or type(node) in _ARITHMETIC or type(node) in _COMPARISONS:
            if _is_bitwise(node) and not all(map(_is_condition, ast.iter_child_nodes(node))):
                self.refuse("write and, or, not in place of &, |, ~.")
            for field, value in ast.iter_fields(node):
                many = isinstance(value, list)
                setattr(node, field, [*map(self.visit, value)] if many else self.visit(value))
        else:
            self.refuse(_MENDS.get(type(node), "only arithmetic, logic and functions are allowed."))
        return node

    def name(self, node: ast.Name) -> ast.expr:
        if node.id in _TRUTH:
            return ast.Constant(_TRUTH[node.id])
        # Python folds look-alike letters, such as the two forms of µ; column names do not.
        typed = self.source.encode()[node.col_offset : node.end_col_offset].decode()
        return ast.Name(self.quoted.get(typed, typed), ast.Load())

    def comparison(self, node: ast.Compare) -> None:
        if any(map(_is_bitwise, [node.left, *node.comparators])):
            self.refuse("write and, or, not in place of &, |, ~.")
        node.left, node.ops = self.visit(node.left), [*map(self.visit, node.ops)]
        for position, (op, right) in enumerate(zip(node.ops, node.comparators, strict=True)):
            if not isinstance(op, ast.In | ast.NotIn):
                node.comparators[position] = self.visit(right)
            elif position < len(node.ops) - 1:
                self.refuse("join a comparison that follows a list with `and`.")
            elif isinstance(right, ast.Tuple | ast.List | ast.Set):
                node.comparators[position] = ast.Tuple([*map(self.visit, right.elts)], ast.Load())
            elif isinstance(right, ast.Constant):
                node.comparators[position] = ast.Tuple([self.visit(right)], ast.Load())
            else:
                self.refuse("`in` takes a list, as in state in (1, 2, 3).")

    def check_call(self, node: ast.Call) -> None:
        if not isinstance(node.func, ast.Name):
            self.refuse(_MENDS.get(type(node.func), "write * to multiply by a bracket."))
        name = node.func.id
        if name not in _FUNCTIONS:
            self.refuse(f"there is no function {name!r}. {suggest(name, sorted(_FUNCTIONS))}")
        if node.keywords:
            self.refuse(f"a single = is not allowed in {name}(...). Compare with ==.")
        wanted = _FUNCTIONS[name][1]
        if len(node.args) != (wanted or max(2, len(node.args))):
            self.refuse(f"{name} takes {wanted or 'two or more'} argument{'s' * (wanted != 1)}.")


def _is_bitwise(node: ast.AST) -> bool:
    return isinstance(getattr(node, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)


def _is_condition(node: ast.AST) -> bool:
    if not isinstance(node, ast.expr):  # an operator
        return True
    negation = isinstance(getattr(node, "op", None), ast.Not)
    return isinstance(node, ast.Compare | ast.BoolOp | ast.Name) or negation or _is_bitwise(node)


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
    values = _namespace(column).asarray(column)
    if values.dtype.kind in "biuf":
        return values
    if values.dtype.kind in "Mm":
        values = np.asarray(pd.Index(values.ravel()).astype(str)).reshape(values.shape)
    codes, distinct = pd.factorize(values.astype(object).ravel())
    labels = [x if isinstance(x, numbers.Real | np.bool_) else str(x) for x in distinct]
    if any(isinstance(label, str) for label in labels):
        return np.array([*labels, None], object)[codes].reshape(values.shape)
    kind = object if any(isinstance(x, int) and abs(x) > 2**53 for x in labels) else None
    filled = np.array([*labels, np.nan] if (codes < 0).any() else labels, kind)
    return filled[codes].reshape(values.shape)


def _is_text(value: Any) -> bool:
    values = _namespace(value).asarray(value)
    if values.dtype.kind != "O":
        return values.dtype.kind == "U"
    return any(isinstance(label, str) for label in values.flat)


class _Evaluator(SimpleEval):
    """simpleeval, cut down to the nodes that the parser lets through, and applied to arrays."""

    def __init__(self, formula: Formula, columns: Columns, unknown: bool) -> None:
        names = {name: _operand(columns[name]) for name in formula.names}
        super().__init__(operators={}, functions={}, names=names, allowed_attrs={})
        self.refuse: Callable[[str], NoReturn] = formula.refuse
        self.unknown, self.orders = unknown, formula.orders
        self.nodes = {
            ast.Constant: self._eval_constant,
            ast.Name: self._eval_name,
            ast.UnaryOp: lambda node: self.apply(node, self.number(node.operand)),
            ast.BinOp: self.binary,
            ast.BoolOp: self.logic,
            ast.Compare: self.chain,
            ast.IfExp: lambda node: _where(*map(self.number, (node.test, node.body, node.orelse))),
            ast.Call: lambda node: _FUNCTIONS[node.func.id][0](*map(self.number, node.args)),
        }

    def number(self, node: ast.expr) -> np.ndarray:
        value = self._eval(node)
        if isinstance(value, str):
            self.refuse(f"{value!r} is text, not a number. Put a column's name in `backticks`.")
        if _is_text(value):
            self.refuse(f"{_holds_text(node, value)}. Compare it with a label, using ==.")
        return _namespace(value).asarray(value, float)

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
        if _is_bitwise(node) and any(((x != 0) & (x != 1) & (x == x)).any() for x in operands):
            self.refuse("&, | and ~ take conditions, not numbers. Write and, or, not.")
        value = _ARITHMETIC[type(node.op)](*operands)
        if self.unknown and isinstance(node.op, ast.Mult):
            return np.where((operands[0] == 0) | (operands[1] == 0), 0.0, value)
        return value

    def logic(self, node: ast.BoolOp) -> Any:
        return functools.reduce(_ARITHMETIC[type(node.op)], map(self.number, node.values))

    def chain(self, node: ast.Compare) -> Any:
        sides = [(side, self.side(side)) for side in (node.left, *node.comparators)]
        links = zip(node.ops, sides, sides[1:], strict=False)
        return functools.reduce(_and, (self.link(*link) for link in links))

    def side(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Tuple):
            return [(item, self.side(item)) for item in node.elts]
        match node:
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as whole)):  # exact, however large
                return -whole
        value = self._eval(node)
        return snapped(value) if np.asarray(value).dtype.kind == "f" else value

    def link(self, op: ast.cmpop, left: tuple[ast.expr, Any], right: tuple[ast.expr, Any]) -> Any:
        if isinstance(op, ast.In | ast.NotIn):
            found = functools.reduce(_or, (self.link(ast.Eq(), left, x) for x in right[1]), 0.0)
            return found if isinstance(op, ast.In) else 1.0 - found
        if self.unknown and (np.all(pd.isna(left[1])) or np.all(pd.isna(right[1]))):
            return np.nan
        self.check_kinds(op, left, right)
        missing = pd.isna(left[1]) | pd.isna(right[1])
        compare = _COMPARISONS[type(op)]
        if isinstance(op, ast.Eq | ast.NotEq) or not _is_text(left[1]):
            value = compare(left[1], right[1])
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
            return [np.asarray(labels, str) for _, labels in sides]
        if len(orders) > 1:
            self.refuse(f"{' and '.join(names)} have different orders. Compare them with ==.")
        order, ranks = pd.Index(orders.pop()), []
        for labels in (np.asarray(labels, object) for _, labels in sides):
            ranks.append(order.get_indexer(labels.ravel()).reshape(labels.shape))
            for label in labels[(ranks[-1] < 0) & pd.notna(labels)][:1]:
                self.refuse(
                    f"{label!r} has no place in {names[0]}'s order. {suggest(label, order)}"
                )
        return ranks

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
