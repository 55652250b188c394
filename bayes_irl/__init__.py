"""Which rewards could this expert have been optimising? See `screen`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayes_irl.errors import InputError as InputError

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without JAX or pandas.
_HOMES = {
    "Counts": "logs.counts",
    "InputError": "errors",
    "Log": "logs.log",
    "MDP": "mdp.known",
    "linear_rewards": "rewards.families",
    "read_log": "logs.read",
    "read_rewards": "rewards.families",
    "reward_grid": "rewards.families",
    "read_logs": "logs.read",
}
_MODULES = ("caty", "envs", "transfer")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
