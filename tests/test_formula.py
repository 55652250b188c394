import math
import time

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayes_irl import InputError
from bayes_irl.data.formula import Formula, substitute

COLUMNS = {
    "state": np.array([0, 1, 2, 3]),
    "dose": np.array([-1.5, 0.0, 0.25, 2.0]),
    "action": np.array(["keep", "replace", "keep", "007"], object),
    "done": np.array([False, False, True, True]),
    "heart rate": np.array([60, 70, 80, 90], np.uint8),
}
ATOMS = ["state", "dose", "done", "0", "2", "0.5", "True", "(action == 'keep')",
         "('keep' != action)", "(action < 'l')", "(action not in ['007', 'keep'])"]  # fmt: skip
OPERATORS = ["+", "-", "*", "/", "//", "%", "and", "or", "<", "<=", "==", "!=", ">", ">="]
EXPRESSIONS = st.recursive(
    st.sampled_from(ATOMS),
    lambda x: (
        st.builds("({} {} {})".format, x, st.sampled_from(OPERATORS), x)
        | st.builds("({} - {} * -{} ** 2)".format, x, x, x)
        | st.builds("({} < {} <= {})".format, x, x, x)
        | st.builds("({} if {} else {})".format, x, x, x)
        | st.builds("({} in ({}, 2))".format, x, x)
        | st.builds("({}({}))".format, st.sampled_from(["not", "abs", "floor", "int", "round"]), x)
        | st.builds("{}({}, {}, 1)".format, st.sampled_from(["min", "max"]), x, x)
    ),
    max_leaves=8,
)


def value(text, columns=COLUMNS):
    return Formula(text, "reward 'r'").evaluate(columns).tolist()


@settings(max_examples=200)
@given(EXPRESSIONS)
def test_agrees_with_plain_python(text):
    found = np.broadcast_to(Formula(text, "r").unchecked(COLUMNS), 4)
    for row, cell in enumerate(pd.DataFrame(COLUMNS).to_dict("records")):
        try:
            expected = eval(text, {"floor": math.floor}, cell)
        except ZeroDivisionError:
            continue
        assert found[row] == pytest.approx(float(expected))


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*ATOMS, *OPERATORS, *"()[],.`'=&|~^#\n", "in", "action", "log"])))
def test_any_text_gives_numbers_or_an_input_error(pieces):
    try:
        assert np.isfinite(value(" ".join(pieces))).all()
    except InputError as error:
        assert "reward 'r'" in str(error)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0", [0, 0, 0, 0]),
        ("done + done", [0, 0, 2, 2]),
        ("-done", [0, 0, -1, -1]),
        ("-`heart rate` * 10", [-600, -700, -800, -900]),
        ("2 ** -state", [1, 0.5, 0.25, 0.125]),
        ("(state > 0) & ~done | (action == '007')", [0, 1, 0, 1]),
        ("where(state > 0, log(state), -1)", [-1, 0, math.log(2), math.log(3)]),
        ("state and 6/state", [0, 6, 3, 2]),
        ("clip(sqrt(state**2), 1, 2) * exp(0)", [1, 1, 2, 2]),
        ("action in ('keep')", [1, 0, 1, 0]),
        ("done == TRUE", [0, 0, 1, 1]),
        ("  −2 × (action == ‘keep’)  # upkeep\n  + state\n", [-2, 1, 0, 3]),
    ],
)
def test_what_users_type(text, expected):
    assert value(text) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stat + 1", "no column 'stat'. Did you mean 'state'"),
        ("action == 'replce'", "never 'replce'. Did you mean 'replace'"),
        ("action in ('keep', 'Replace')", "Did you mean 'replace'"),
        ("action == 7", "action holds text"),
        ("action * 2", "action holds text"),
        ("state == '1'", "Drop the quotes"),
        ("'heart rate' * 2", "backticks"),
        ("heart rate * 2", "backticks"),
        ("1 / state", "inf where state = 0"),
        ("sqrt(dose) and 1", "nan where dose = -1.5"),
        ("state ^ 2", r"Write \*\*"),
        ("state = 1", "=="),
        ("where(state = 1, 1, 0)", "=="),
        ("state == 1 & dose > 0", "write and, or, not"),
        ("state == dose | done", "write and, or, not"),
        ("state & done", "not numbers"),
        ("~state", "not numbers"),
        ("0,5 * state", "0.5"),
        ("max(state)", "two or more"),
        ("log(state, 2)", "1 argument"),
        ("np.log(state)", r"Write log\(x\)"),
        ("sqr(state)", "Did you mean 'sqrt'"),
        ("", "write a formula"),
    ],
)
def test_slips_are_refused_with_the_mend(text, message):
    with pytest.raises(InputError, match=f"reward 'r'.*{message}"):
        value(text)


@pytest.mark.parametrize(
    "text",
    ["state.tofile('x')", "open('x', 'w')", "__import__('math')", "state.__class__", "state[0]",
     "(lambda: 1)()", "[s for s in state]", "f'{state}'", "(x := 1)", "1; 2", "import math",
     "abs(*state)", "abs", "None", "1j", "b'a'", "1 << 10**9", "'a' * 10**9", "9**9**9**9",
     "9" * 400, "-" * 10_000 + "1", "(" * 5000 + "1" + ")" * 5000, "1+" * 10**6 + "1"],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_no_files_attributes_or_unbounded_work(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = time.process_time()
    with pytest.raises(InputError):
        value(text)
    assert time.process_time() - start < 2
    assert not list(tmp_path.iterdir())


def test_a_long_sum_is_no_deep_formula():
    assert value(" + ".join(f"{i}*(state == {i})" for i in range(600))) == [0, 1, 2, 3]


def test_names_are_the_columns_as_typed():
    formula = Formula("max(`a b`, µg, `class`) + (c == '`d` # e') + true", "r")
    assert formula.names == {"a b", "µg", "class", "c"}


def test_columns_broadcast_and_keep_their_kind():
    columns = {"a": np.array([[1], [2]], object), "b": np.array(["x", "y", "z"])}
    assert value("a * (b != 'y')", columns) == [[1, 0, 1], [2, 0, 2]]
    assert value("id == 9007199254740993", {"id": np.array([2**53, 2**53 + 1])}) == [0, 1]
    assert value("s == 1 or s == 'end'", {"s": np.array([1, 2, "end"], object)}) == [1, 0, 1]
    days = np.array(["2020-01-01", "2021-06-01"], "datetime64[ns]")
    assert value("day >= '2021-06-01'", {"day": days}) == [0, 1]


def test_a_missing_cell_equals_nothing():
    columns = {"fate": np.array(["dead", None, pd.NA], object), "x": np.array([1, np.nan, 0])}
    for text in ("fate == 'dead'", "fate < 'z'", "x > 0"):
        assert Formula(text, "where").test(columns).tolist() == [True, False, False]


def test_substitution_touches_whole_names_only():
    text = "e**2 + 1e3*e2 + `e` + (a == 'e') + exp(exp)"
    assert substitute(text, {"e": -1, "exp": 2}) == "(-1)**2 + 1e3*e2 + (-1) + (a == 'e') + exp(2)"


def test_jax_differentiates_a_formula():
    formula = Formula("where(kind == 'a', exp(w*x), max(w, 1)**2) - clip(w, 0, 9)/2", "reward")
    columns = {"kind": np.array(["a", "b"], object), "x": np.array([0.5, 7.0])}
    slope = jax.jit(jax.jacfwd(lambda w: formula.unchecked(columns | {"w": w})))(2.0)
    assert np.asarray(slope) == pytest.approx([0.5 * np.e - 0.5, 3.5], rel=1e-6)
