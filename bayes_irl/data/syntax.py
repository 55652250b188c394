"""What a formula may hold: its operators and functions, and a parser that checks each node.

Among the values, NaN stands for one that is not known.
"""

import ast
import functools
import operator
import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from bayes_irl._util.errors import suggest
from bayes_irl.data.numerals import composed


def namespace(*arrays: Any) -> Any:
    """NumPy, unless an array belongs to another library, as one that JAX is tracing does."""
    spaces = (x.__array_namespace__() for x in arrays if hasattr(x, "__array_namespace__"))
    return next((space for space in spaces if space is not np), np)


def _call(name: str) -> Callable[..., Any]:
    return lambda *arrays: getattr(namespace(*arrays), name)(*arrays)


def _fold(name: str) -> Callable[..., Any]:
    return lambda *arrays: functools.reduce(_call(name), arrays)


def where(condition: Any, yes: Any, no: Any) -> Any:
    xp = namespace(condition, yes, no)
    return xp.where(xp.isnan(condition), np.nan, xp.where(condition, yes, no))


def both(left: Any, right: Any) -> Any:
    return np.where(right == 0, 0.0, where(left, right, 0.0))


def either(left: Any, right: Any) -> Any:
    return np.where(np.isnan(left) & (right == 1), 1.0, where(left, left, right))


ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: _call("add"), ast.Sub: _call("subtract"), ast.Mult: _call("multiply"),
    ast.Div: _call("divide"), ast.FloorDiv: np.floor_divide, ast.Mod: np.mod,
    ast.Pow: _call("power"), ast.USub: _call("negative"), ast.UAdd: _call("positive"),
    ast.And: both, ast.BitAnd: both, ast.Or: either, ast.BitOr: either,
    ast.Not: lambda x: where(x, 0.0, 1.0), ast.Invert: lambda x: where(x, 0.0, 1.0),
}  # fmt: skip
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_UNARY = ("abs", "ceil", "cos", "exp", "floor", "log", "log10", "log1p", "log2", "round", "sign")
# Each function with its number of arguments; None stands for two or more.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int | None]] = {
    **{name: (_call(name), 1) for name in (*_UNARY, "sin", "sqrt", "tanh")},
    **dict.fromkeys(("min", "minimum"), (_fold("minimum"), None)),
    **dict.fromkeys(("max", "maximum"), (_fold("maximum"), None)),
    "clip": (_call("clip"), 3),
    "float": (_call("positive"), 1),
    "int": (np.trunc, 1),
    "where": (where, 3),
}

_TRUTH = {"true": True, "TRUE": True, "false": False, "FALSE": False}
_SYMBOLS = {"−": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">=", "≠": "!="}
PIECES = re.compile(
    r"""(?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|`(?P<name>[^`]*)`"""
    r"""|[‘“](?P<curly>[^’”]*)[’”]|(?P<blank>\#[^\n]*|\s)|[−×·≤≥≠]"""
)
_MENDS: dict[type, str] = {
    ast.BitXor: "^ is not allowed. Write ** for a power.",
    ast.Attribute: "a dot is not allowed. Write log(x) for np.log(x), and put a column whose "
    "name has a dot in `backticks`.",
    ast.Tuple: "a list belongs after `in`. Write decimals with a point, as in 0.5.",
    ast.Is: "`is` is not allowed. Write ==.",
    ast.IsNot: "`is not` is not allowed. Write !=.",
}
_PLAIN = (ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.UnaryOp, ast.In, ast.NotIn, ast.Load)


class Parser:
    """Text to a tree that holds only what the evaluator knows."""

    def __init__(self, text: str, refuse: Callable[[str], NoReturn]) -> None:
        self.refuse: Callable[[str], NoReturn] = refuse
        self.quoted: dict[str, str] = {}
        self.source = PIECES.sub(self.translate, text).strip()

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
            if re.search(r"(?<![=!<>])=(?!=)", PIECES.sub(" ", self.source)):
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
            elif isinstance(node.value, str):
                node.value = composed(node.value)
        elif isinstance(node, ast.Call):
            self.check_call(node)
            node.args = [self.visit(argument) for argument in node.args]
        elif isinstance(node, ast.Compare):
            self.comparison(node)
        elif isinstance(node, _PLAIN) or type(node) in ARITHMETIC or type(node) in COMPARISONS:
            if is_bitwise(node) and not all(map(_is_condition, ast.iter_child_nodes(node))):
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
        if any(map(is_bitwise, [node.left, *node.comparators])):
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
        if name not in FUNCTIONS:
            self.refuse(f"there is no function {name!r}. {suggest(name, sorted(FUNCTIONS))}")
        if node.keywords:
            self.refuse(f"a single = is not allowed in {name}(...). Compare with ==.")
        wanted = FUNCTIONS[name][1]
        if len(node.args) != (wanted or max(2, len(node.args))):
            count = "1 argument" if wanted == 1 else f"{wanted or 'two or more'} arguments"
            self.refuse(f"{name} takes {count}.")


def is_bitwise(node: ast.AST) -> bool:
    return isinstance(getattr(node, "op", None), ast.BitAnd | ast.BitOr | ast.Invert)


def _is_condition(node: ast.AST) -> bool:
    if not isinstance(node, ast.expr):  # an operator
        return True
    negation = isinstance(getattr(node, "op", None), ast.Not)
    return isinstance(node, ast.Compare | ast.BoolOp | ast.Name) or negation or is_bitwise(node)
