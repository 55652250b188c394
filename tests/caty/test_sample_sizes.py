import math

import numpy as np
import pytest

from bayes_irl import InputError
from bayes_irl.caty import offline_sample_size, online_sample_size

SIZES = {"epsilon": 0.1, "delta": 0.1, "horizon": 5, "actions": 2}


def behavior(**options):
    return offline_sample_size(**SIZES, least_visit=0.01, **options).behavior_episodes


def test_a_single_reward_is_hoeffdings_bound_on_two_value_functions():
    visits = behavior(states=1000, rewards=1) * 0.01 / 2
    failure = 0.1 / 4 / (2 * 2 * 1000 * 2 * 5)  # two sides, two value functions, every triple
    spans = [2 * (5 - stage) for stage in range(1, 6)]
    assert sum(spans) * math.sqrt(-math.log(failure) / (2 * visits)) == pytest.approx(0.1 / 2)


def test_a_list_of_rewards_never_needs_more_than_all_rewards():
    assert 40 * behavior(states=1000, rewards=1) < behavior(states=1000)
    assert behavior(states=1000, rewards=1) < behavior(states=1000, rewards=50)
    assert behavior(states=3, rewards=50) == behavior(states=3)


def test_numpys_integers_do_not_overflow():
    plain, narrow = (
        online_sample_size(epsilon=0.1, delta=0.1, horizon=kind(100), features=kind(4))
        for kind in (int, np.int32)
    )
    assert narrow == plain


@pytest.mark.parametrize("change", [{"states": None}, {"horizon": None}, {"epsilon": 1e-200}])
def test_bad_sizes_are_named(change):
    given = SIZES | {"states": 3} | change
    with pytest.raises(InputError, match=next(iter(change))):
        offline_sample_size(**given, least_visit=0.1)
    with pytest.raises(InputError, match=next(iter(change))):
        online_sample_size(**given)
