import numpy as np
import pytest

from bayes_irl import InputError
from bayes_irl._util.arguments import flag, number


def test_a_flag_is_true_or_false_in_any_library_and_never_text():
    assert flag(np.False_, "pool") is False and flag(np.array(True), "pool") is True
    for value in ("no", "False", None, 2, [False], np.array([True, False])):
        with pytest.raises(InputError, match="pool must be True or False"):
            flag(value, "pool")


def test_a_number_may_be_an_array_with_no_axis():
    assert number(np.array(0.5), "discount") == 0.5
    for value in (np.True_, np.nan, 10**400, "0.5"):
        with pytest.raises(InputError, match="discount must be a number"):
            number(value, "discount")
