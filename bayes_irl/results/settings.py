"""The options of a screen, checked once and stored with its result."""

from dataclasses import dataclass
from typing import Any

from bayes_irl._util.arguments import choice, number
from bayes_irl.dynamics.model import check_model
from bayes_irl.rewards.objectives import Objective, check_objective, check_suboptimality
from bayes_irl.uncertainty.options import Options


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """`screen`'s arguments of the same names."""

    threshold: float
    suboptimality: tuple[float, float] = (0, 0)
    scale: str = "absolute"
    uncovered: str = "bound"
    objective: Objective = "return"

    def checked(self) -> dict[str, Any]:
        return super().checked() | {
            "threshold": number(self.threshold, "threshold"),
            "suboptimality": check_suboptimality(self.suboptimality),
            "scale": choice(self.scale, "scale", ("absolute", "relative")),
            "uncovered": choice(self.uncovered, "uncovered", ("bound", "prior", "forbid")),
            "objective": check_objective(self.objective),
        }

    @property
    def tail(self) -> float:
        """The probability that each end of the shortfall's interval may miss.

        With a least suboptimality above 0, either end can make an end of C's interval wrong.
        """
        return self.delta / 2 if self.suboptimality[0] > 0 else self.delta


def describe_model(model: Any) -> str:
    return repr(check_model(model))
