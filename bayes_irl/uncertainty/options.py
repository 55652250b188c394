"""The options that every analysis takes, checked once."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.arviz_data import check_draws
from bayes_irl._util.errors import InputError
from bayes_irl.rewards.problem import check_length


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `screen`, `infer` and `rank` that have these names."""

    horizon: int | None = None
    discount: Any = None
    delta: float = 0.05
    draws: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in self.checked().items():
            object.__setattr__(self, name, value)

    def checked(self) -> dict[str, Any]:
        """Each option's value, in its plain type."""
        horizon, discount = check_length(self.horizon, self.discount)
        delta = number(self.delta, "delta", most=1, strict=True)
        if delta > 0.5:
            raise InputError(f"delta is a probability of error, such as 0.05, not {self.delta!r}.")
        return {
            "horizon": horizon,
            "discount": discount,
            "delta": delta,
            "draws": check_draws(self.draws),
            "seed": whole_number(self.seed, "seed", least=0),
        }


def check_executor(executor: Any) -> None:
    if executor is not None and not isinstance(executor, Executor):
        raise InputError(
            f"executor must be a concurrent.futures executor, not {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
