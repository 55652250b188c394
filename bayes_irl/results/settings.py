"""The options of a screen, checked once and stored with its result."""

from dataclasses import asdict, dataclass
from typing import Any

from bayes_irl._util.arguments import choice, number, whole_number
from bayes_irl._util.arviz_data import check_draws
from bayes_irl._util.errors import InputError
from bayes_irl.dynamics.model import check_model
from bayes_irl.rewards.objectives import Entropy, Objective, check_objective, check_suboptimality
from bayes_irl.rewards.problem import check_length


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`screen`'s arguments of the same names."""

    threshold: float
    horizon: int | None = None
    discount: float | None = None
    suboptimality: tuple[float, float] = (0, 0)
    scale: str = "absolute"
    delta: float = 0.05
    draws: int = 1000
    seed: int = 0
    uncovered: str = "bound"
    objective: Objective = "return"

    def __post_init__(self) -> None:
        horizon, discount = check_length(self.horizon, self.discount)
        checked = {
            "threshold": number(self.threshold, "threshold"),
            "horizon": horizon,
            "discount": discount,
            "suboptimality": check_suboptimality(self.suboptimality),
            "scale": choice(self.scale, "scale", ("absolute", "relative")),
            "delta": number(self.delta, "delta", most=1, strict=True),
            "draws": check_draws(self.draws),
            "seed": whole_number(self.seed, "seed", least=0),
            "uncovered": choice(self.uncovered, "uncovered", ("bound", "prior", "forbid")),
            "objective": check_objective(self.objective),
        }
        if checked["delta"] > 0.5:  # type: ignore[operator]
            raise InputError(f"delta is a probability of error, such as 0.05, not {self.delta!r}.")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def tail(self) -> float:
        """The probability that each end of the shortfall's interval may miss.

        With a least suboptimality above 0, either end can make an end of C's interval wrong.
        """
        return self.delta / 2 if self.suboptimality[0] > 0 else self.delta

    def to_dict(self) -> dict[str, Any]:
        """As JSON holds them. An entropy objective becomes {"temperature": ...}."""
        return asdict(self) | {"suboptimality": list(self.suboptimality)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Settings":
        known = {name: stored[name] for name in cls.__dataclass_fields__}
        if isinstance(known["objective"], dict):
            known["objective"] = Entropy(**known["objective"])
        return cls(**known)


def describe_model(model: Any) -> str:
    return repr(check_model(model))
