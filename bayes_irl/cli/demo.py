"""`bayes-irl demo`: both jobs on a simulated log, whose true answers are known."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import logsumexp, softmax

from bayes_irl.data.log import Log
from bayes_irl.dynamics.known import MDP
from bayes_irl.inference.infer import infer
from bayes_irl.inference.result import Inference
from bayes_irl.results.estimation import WhatIf
from bayes_irl.results.rendering import Block, Notes, Tabular, as_text
from bayes_irl.results.result import Result
from bayes_irl.results.text import brief_table, headline
from bayes_irl.screening.exact import noncompatibility
from bayes_irl.screening.screen import screen

_REPLACE, _PATCH = 1, 2
_LEVELS, _HORIZON, _EPISODES, _THRESHOLD = 6, 20, 1000, 8
_WEAR, _PRICE, _DRAWS = 1, 12, 400
_PRICES = {"true costs": (_PRICE, 12), "cheap parts": (1, 12), "cheap patch": (_PRICE, 1)}
_STORY = (
    f"A simulated machine wears out, and each day costs its wear, 0 to {_LEVELS - 1}. Its keeper "
    f"may run it, replace it at a price of {_PRICE}, or patch it. The keeper plans well, with some "
    f"noise, and never patches. All that follows comes from a log of {_EPISODES:,} episodes; the "
    "true values are shown only for comparison."
)
STORY = as_text([_STORY])
_MORAL = (
    "C is how far the keeper falls short of the best policy for a reward. No log of this keeper "
    "can settle cheap patch, because none shows whether a patch works."
)

# Running adds wear half of the time. A patch, as it happens, does no good.
_LEVEL = np.eye(_LEVELS)
_RUNNING = (_LEVEL + _LEVEL[np.minimum(np.arange(_LEVELS) + 1, _LEVELS - 1)]) / 2
_TRANSITIONS = np.stack([_RUNNING, _LEVEL[[0] * _LEVELS], _RUNNING], axis=1)
_START = np.ones(_LEVELS) / _LEVELS


def _keeper(price: float) -> Float[np.ndarray, "stage state action"]:
    """The soft-optimal policy at temperature 1, among running and replacing."""
    reward = -_WEAR * np.arange(_LEVELS)[:, None] - np.array([0, price, np.inf])
    value, policy = np.zeros(_LEVELS), list[np.ndarray]()
    for _ in range(_HORIZON):
        action_values = reward + _TRANSITIONS @ value
        value = logsumexp(action_values, axis=1)
        policy.insert(0, softmax(action_values, axis=1))
    return np.array(policy)


def _replacements(price: float) -> float:
    """The exact expected number in an episode."""
    occupancy, total = _START, 0.0
    for policy in _keeper(price):
        total += occupancy @ policy[:, _REPLACE]
        occupancy = np.einsum("s,sa,sat->t", occupancy, policy, _TRANSITIONS)
    return total


def simulated_log(seed: int = 0) -> Log:
    machine = MDP(_TRANSITIONS, _START)
    return machine.simulate(_keeper(_PRICE), episodes=_EPISODES, horizon=_HORIZON, seed=seed)


class ScreenedPrices(NamedTuple):
    """The verdicts, and each reward's exact C."""

    result: Result
    truth: pd.Series

    def __str__(self) -> str:
        prices = [
            f"{name}: replacing costs {replace}, patching {patch}"
            for name, (replace, patch) in _PRICES.items()
        ]
        rows = brief_table(self.result).assign(**{"true C": self.truth.to_numpy()})
        blocks: list[Block] = [
            "1. Which of these prices could the keeper have had in mind? (screen)",
            Notes(prices),
            headline(self.result),
            Tabular(rows),
            _MORAL,
        ]
        return as_text(blocks)


def screen_prices(log: Log) -> ScreenedPrices:
    rewards = {
        name: f"-{_WEAR}*state - {replace}*(action == {_REPLACE}) - {patch}*(action == {_PATCH})"
        for name, (replace, patch) in _PRICES.items()
    }
    truth = noncompatibility(MDP(_TRANSITIONS, _START), _keeper(_PRICE), rewards, horizon=_HORIZON)
    return ScreenedPrices(screen(log, rewards, horizon=_HORIZON, threshold=_THRESHOLD), truth)


class Inferred(NamedTuple):
    """The fit and its what-if, and a `table` of both with the true values."""

    found: Inference
    what_if: WhatIf
    table: pd.DataFrame

    def __str__(self) -> str:
        blocks: list[Block] = [
            "2. What do wear and replacing cost the keeper? (infer)",
            Tabular(self.table[:2]),
            "3. How many replacements would an episode have at half the price? (what_if)",
            Tabular(self.table[2:]),
            "Each of lower and upper is wrong in about 5% of logs of such a keeper. Without "
            'assume="model", a what-if also allows for experts who differ, or who slip.',
        ]
        return as_text(blocks)


def infer_prices(log: Log) -> Inferred:
    reward, legal = f"-wear*state - price*(action == {_REPLACE})", f"action != {_PATCH}"
    found = infer(
        log, reward, parameters=["wear", "price"], horizon=_HORIZON, legal=legal, draws=_DRAWS
    )
    outcomes = {"replacements": f"action == {_REPLACE}"}
    what_if = found.what_if(outcomes, parameters={"price": "price/2"}, assume="model")
    found.what_ifs[what_if.change] = what_if
    table, outcome = found.table[["lower", "median", "upper"]].copy(), what_if.table.iloc[0]
    for side in ("before", "after"):
        table.loc[side] = [outcome[f"{side}_lower"], outcome[side], outcome[f"{side}_upper"]]
    table["true"] = [_WEAR, _PRICE, _replacements(_PRICE), _replacements(_PRICE / 2)]
    return Inferred(found, what_if, table.rename_axis(None))
