"""A user's NumPyro program, and how it is to be sampled. See docs/models.md."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from bayes_irl._util.arguments import flag, number, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import Counts


def code_of(function: Callable) -> CodeType | None:
    inner = getattr(function, "func", function)  # of a functools.partial
    return getattr(inspect.unwrap(inner), "__code__", None)


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """A NumPyro program with NUTS's settings. A bare function as `model=` takes the defaults.

    Args:
        function: Takes a `Counts`, and records any of `transitions`, `policy` and `start`.
        warmup: Adaptation steps in each of the four chains.
        target_accept: Nearer 1, NUTS takes smaller steps and diverges less.
        max_tree_depth: A draw takes at most 2 to this power of gradient steps.
        dense_mass: Whether to learn the correlations between latent sites.
        samples: Draws of the latent sites, to use in place of NUTS: a NumPyro `MCMC` that has
            run, an ArviZ `idata`, or a mapping from site names to arrays over (draw, ...).
    """

    function: Callable[[Counts], Any]
    _: KW_ONLY
    warmup: int = 500
    target_accept: float = 0.9
    max_tree_depth: int = 10
    dense_mass: bool = False
    samples: Any = None

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise InputError(
                f"A program is a function, def program(data), and not {self.function!r}."
            )
        checked = {
            "dense_mass": flag(self.dense_mass, "dense_mass"),
            "warmup": whole_number(self.warmup, "warmup", least=0),
            "target_accept": number(self.target_accept, "target_accept", most=1, strict=True),
            "max_tree_depth": whole_number(self.max_tree_depth, "max_tree_depth", most=20),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        if (code := code_of(self.function)) is None:
            return f"NumPyro program {type(self.function).__name__}"
        file = Path(code.co_filename)
        unnamed = code.co_name == "program" and file.is_file()
        return f"NumPyro program {file.name if unnamed else code.co_name}"
