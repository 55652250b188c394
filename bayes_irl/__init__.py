"""Which rewards could this expert have been optimising? See `screen`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayes_irl import caty as caty
    from bayes_irl import envs as envs
    from bayes_irl import exploration as exploration
    from bayes_irl import transfer as transfer
    from bayes_irl.errors import InputError as InputError
    from bayes_irl.exploration.explore import explore as explore
    from bayes_irl.logs.counts import Counts as Counts
    from bayes_irl.logs.log import Log as Log
    from bayes_irl.logs.read import read_log as read_log
    from bayes_irl.logs.read import read_logs as read_logs
    from bayes_irl.mdp.known import MDP as MDP
    from bayes_irl.objectives import Entropy as Entropy
    from bayes_irl.posterior.inspection import fit as fit
    from bayes_irl.posterior.model import DirichletModel as DirichletModel
    from bayes_irl.posterior.programs import Program as Program
    from bayes_irl.report import plots as plots
    from bayes_irl.rewards.families import linear_rewards as linear_rewards
    from bayes_irl.rewards.families import read_rewards as read_rewards
    from bayes_irl.rewards.families import reward_grid as reward_grid
    from bayes_irl.screening.combination import combine as combine
    from bayes_irl.screening.distance import distance as distance
    from bayes_irl.screening.exact import noncompatibility as noncompatibility
    from bayes_irl.screening.result import Result as Result
    from bayes_irl.screening.result import load as load
    from bayes_irl.screening.screen import screen as screen

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without JAX or pandas.
_HOMES = {
    "Counts": "logs.counts",
    "DirichletModel": "posterior.model",
    "Entropy": "objectives",
    "InputError": "errors",
    "Log": "logs.log",
    "MDP": "mdp.known",
    "Program": "posterior.programs",
    "Result": "screening.result",
    "combine": "screening.combination",
    "distance": "screening.distance",
    "explore": "exploration.explore",
    "fit": "posterior.inspection",
    "linear_rewards": "rewards.families",
    "load": "screening.result",
    "noncompatibility": "screening.exact",
    "read_log": "logs.read",
    "read_logs": "logs.read",
    "read_rewards": "rewards.families",
    "reward_grid": "rewards.families",
    "screen": "screening.screen",
}
_MODULES = {
    "caty": "caty",
    "envs": "envs",
    "exploration": "exploration",
    "plots": "report.plots",
    "transfer": "transfer",
}
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
