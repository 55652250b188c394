"""The front door."""

from collections.abc import Mapping
from concurrent.futures import Executor
from typing import Any

from threadpoolctl import threadpool_limits

from bayes_irl._util.progress import check_progress
from bayes_irl.data.log import Log
from bayes_irl.results.result import Result
from bayes_irl.results.settings import Settings
from bayes_irl.rewards.objectives import Objective
from bayes_irl.screening.bins import check_bins
from bayes_irl.screening.inputs import check_inputs
from bayes_irl.screening.presentation import result_of
from bayes_irl.screening.shortfalls import find_shortfalls
from bayes_irl.uncertainty.options import check_executor

_MOST_LIKELIHOODS = 2_000_000  # draws x episodes; beyond it, `fit` still gives them


def screen(
    expert: Log,
    rewards: Mapping[str, Any],
    *,
    threshold: float,
    horizon: int | None = None,
    discount: float | None = None,
    behavior: Log | None = None,
    suboptimality: tuple[float, float] = (0, 0),
    scale: str = "absolute",
    delta: float = 0.05,
    draws: int = 1000,
    seed: int = 0,
    legal: Any = None,
    uncovered: str = "bound",
    model: Any = None,
    objective: Objective = "return",
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Result:
    """Which of these rewards could the expert have been optimising?

    A reward's noncompatibility C is how far the expert falls short of the best policy for it.

    Args:
        expert: The expert's decisions, from `read_log`.
        rewards: Names, and for each a formula, a function of a DataFrame, an array or a table.
        threshold: A reward is compatible if its C is at most this.
        horizon: The number of decisions that the expert plans for.
        discount: Its discount. Give this, `horizon` or both.
        behavior: A second log, of any policy. It informs the transitions alone.
        suboptimality: The least and the greatest shortfall that count as C = 0.
        scale: "relative" measures C, `threshold` and `suboptimality` so that 0 is optimal
            and 1 is no better than random play.
        delta: The probability of error allowed at each end of an interval.
        draws: Posterior draws, rounded up to fill four chains.
        seed: The same seed gives the same result.
        legal: The actions that can be played, as a formula or an (S, A) mask.
        uncovered: What the logs have not shown may be anything in the support ("bound"), is as
            the model guesses ("prior"), or is closed to the optimal policy ("forbid").
        model: A `DirichletModel`, a known `MDP` or a NumPyro program. By default, Dirichlet
            rows whose prior is learned from the logs.
        objective: "return", "ratio" or `Entropy(temperature)`.
        progress: Whether to show a progress bar. By default, on long runs in a terminal.
        executor: Any `concurrent.futures` executor, to share out the draws.
    """
    settings = Settings(
        threshold=threshold,
        horizon=horizon,
        discount=discount,
        suboptimality=suboptimality,
        scale=scale,
        delta=delta,
        draws=draws,
        seed=seed,
        uncovered=uncovered,
        objective=objective,
    )
    check_executor(executor)
    progress = check_progress(progress)
    inputs = check_inputs(expert, rewards, settings, behavior=behavior, legal=legal, model=model)
    few = (
        settings.draws * sum(len(log.episodes) for log in inputs.evidence.logs) <= _MOST_LIKELIHOODS
    )
    with threadpool_limits(1, "blas"):  # the matrices are small, and BLAS's threads only spin
        found = find_shortfalls(inputs, likelihood=few, executor=executor, progress=progress)
        checks = check_bins(inputs, found, rewards, legal, executor)
        return result_of(inputs, found, rewards, checks)
