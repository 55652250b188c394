"""`bayes-irl demo`: a simulated study, in which the true C of each reward is known."""

from textwrap import fill

import numpy as np
import pandas as pd

from bayes_irl._util.wording import figure
from bayes_irl.envs import optimal_policy
from bayes_irl.mdp.known import MDP
from bayes_irl.results.result import Result
from bayes_irl.results.text import WIDTH, brief_table, columns_of, conditions, headline
from bayes_irl.screening.exact import noncompatibility
from bayes_irl.screening.screen import screen

_RUN, _REPLACE, _PATCH = range(3)
_LEVELS, _HORIZON, _EPISODES, _SLIPS, _THRESHOLD = 6, 20, 1000, 0.02, 8
_PRICES = {"true costs": (12, 12), "cheap parts": (1, 12), "cheap patch": (12, 1)}
_STORY = (
    f"A simulated machine wears out, and each day costs its wear, 0 to {_LEVELS - 1}. Its keeper "
    "may run it, replace it or patch it, plays the best policy for the true costs on "
    f"{1 - _SLIPS:.0%} of days, and never patches. From {_EPISODES:,} simulated episodes alone: "
    "which prices could the keeper have had in mind?"
)
_MORAL = (
    "C is how far the keeper falls short of the best policy for a reward. Verdicts come from "
    "lower and upper, and never see the true C. No log of this keeper can settle cheap patch, "
    "because none shows whether a patch works: its estimate counts on no patch."
)


def _machine() -> MDP:
    """Running adds wear half of the time. A patch, as it happens, does no good."""
    level = np.eye(_LEVELS)
    running = (level + level[np.minimum(np.arange(_LEVELS) + 1, _LEVELS - 1)]) / 2
    return MDP(
        np.stack([running, level[[0] * _LEVELS], running], axis=1), np.ones(_LEVELS) / _LEVELS
    )


def run_demo(seed: int = 0) -> tuple[Result, pd.Series]:
    """The screen of a simulated log, and each reward's exact C."""
    machine = _machine()
    costs = np.arange(_LEVELS)[:, None] + np.array([0, *_PRICES["true costs"]])
    best = optimal_policy(machine, -costs, horizon=_HORIZON)
    keeper = (1 - _SLIPS) * best + _SLIPS * best[..., [_REPLACE, _RUN, _PATCH]]
    log = machine.simulate(keeper, episodes=_EPISODES, horizon=_HORIZON, seed=seed)
    rewards = {
        name: f"-state - {replace}*(action == {_REPLACE}) - {patch}*(action == {_PATCH})"
        for name, (replace, patch) in _PRICES.items()
    }
    result = screen(log, rewards, horizon=_HORIZON, threshold=_THRESHOLD, seed=seed)
    return result, noncompatibility(machine, keeper, rewards, horizon=_HORIZON)


def describe(result: Result, truth: pd.Series) -> str:
    prices = [
        f"  {name:<13}replacing costs {replace}, patching {patch}"
        for name, (replace, patch) in _PRICES.items()
    ]
    rows = brief_table(result).assign(**{"true C": truth.map(figure).to_numpy()})
    blocks = [
        fill(_STORY, WIDTH),
        "\n".join(prices),
        fill(f"{headline(result)} ({conditions(result.settings)})", WIDTH),
        "\n".join(columns_of(rows)),
        fill(_MORAL, WIDTH),
    ]
    return "\n\n".join(blocks)
