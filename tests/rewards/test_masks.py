import numpy as np
import pytest
import xarray as xr

from bayes_irl import InputError
from bayes_irl.data.log import UNKNOWN
from bayes_irl.rewards.masks import legal_mask, support_of


def test_legal_in_every_form(make_space):
    space, expected = make_space(declared=True), [[True, False], [True, True], [True, True]]
    labelled = xr.DataArray(
        [[1, 1, 0], [1, 1, 1]], {"action": ["replace", "keep"], "state": [2, 1, 0]}
    )
    for legal in ("state > 0 or action == 'keep'", np.array(expected), labelled):
        mask = legal_mask(legal, space)
        assert mask.dtype == bool and mask.tolist() == expected
    assert legal_mask(None, space).tolist() == legal_mask("True", space).tolist() == [[1, 1]] * 3


@pytest.mark.parametrize(
    ("legal", "message"),
    [
        ("next_state > 0", "the state and the action alone"),
        ("stage > 0", "only a reward"),
        ("action == 'kep'", "Did you mean 'keep'"),
        ("state", "is 2.0 where state = 2"),
        (np.ones((2, 2)), "shape"),
        (xr.DataArray([True], {"state": [0]}), "nan where state = 1"),
    ],
)
def test_legal_refusals(make_space, legal, message):
    with pytest.raises(InputError, match=f"legal.*{message}"):
        legal_mask(legal, make_space())


def test_support_restricts_the_default(make_space):
    space = make_space(range(4), endings=(3,), final=(3,))
    default = support_of(None, space)
    assert default.mask.tolist() == [[1, 1, 1, 0, 1]] and not default.group.any()
    support = support_of("next_state >= state or action == 'replace'", space)
    full = support.mask[support.group]
    assert full[:, 0].tolist() == [
        [1, 1, 1, 0, 1],
        [0, 1, 1, 0, 1],
        [0, 0, 1, 0, 1],
        [0, 0, 0, 0, 1],
    ]
    assert (full[:, 1] == default.mask).all() and len(support.mask) == 4
    with pytest.raises(InputError, match="Write a condition"):
        support_of("next_state", space)


def test_an_unnamed_ending_stays_unless_ruled_out(make_space):
    space = make_space(endings=(UNKNOWN,))
    assert support_of("next_state == 1", space).mask.tolist() == [[0, 1, 0, 1]]
    assert support_of("next_state == 1 and not terminated", space).mask.tolist() == [[0, 1, 0, 0]]


def test_a_large_support_has_few_groups(make_space):
    support = support_of("state < 10 or next_state > 0", make_space(range(50_000)))
    assert support.mask.sum(1).tolist() == [50_000, 49_999]
    assert (support.group == 0).sum() == 20
