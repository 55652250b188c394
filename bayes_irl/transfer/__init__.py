"""Learn a reward in one environment that still works in another (Ramponi et al. 2021).

`learn` queries a source and its expert, and `from_log` reads a log of them. `FeasibleSet` holds the
rewards that explain an expert. docs/transfer.md has the mathematics.
"""

from bayes_irl.transfer.bounds import q_error_bounds, travel_samples, uniform_samples, value_loss
from bayes_irl.transfer.feasible import FeasibleSet, is_feasible
from bayes_irl.transfer.learned import Learned
from bayes_irl.transfer.learning import from_log, learn

__all__ = [
    "FeasibleSet",
    "Learned",
    "from_log",
    "is_feasible",
    "learn",
    "q_error_bounds",
    "travel_samples",
    "uniform_samples",
    "value_loss",
]
