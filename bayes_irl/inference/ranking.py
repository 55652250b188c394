"""Compare rewards by how likely they make a logit expert's decisions.

With R rewards, one is ruled out if its gap to some other passes two tests at level δ / (R - 1):

    gap > log((R - 1) / δ)    and    gap > t · se.

The first is Markov's inequality for a likelihood ratio, which holds in a log of any size if the
expert is logit. The second is Student's test over episodes, which holds in a long log whatever the
expert does. Its `se` also has the spread of the gap over posterior draws of the dynamics.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import stdtrit

from bayes_irl._util.arguments import choice, number
from bayes_irl._util.limits import check_memory
from bayes_irl._util.progress import check_progress, progress_bar
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import label
from bayes_irl.dynamics.known import MDP
from bayes_irl.dynamics.model import Fitted, dynamics_of, fit_model
from bayes_irl.dynamics.program.program import Program
from bayes_irl.inference.choices import (
    Choices,
    PerReward,
    best_temperatures,
    choices_of,
    tempered,
)
from bayes_irl.planning.host import plan
from bayes_irl.planning.task import Task
from bayes_irl.results.settings import Settings
from bayes_irl.rewards.problem import refuse_rewards
from bayes_irl.rewards.task import settle
from bayes_irl.rewards.unshown import find_unshown
from bayes_irl.screening.inputs import Inputs, check_inputs

_FEW_GROUPS = 5
_RIVALS = 100  # the likeliest rewards, with which every reward is compared


def rank(
    expert: Log,
    rewards: Mapping[str, Any],
    *,
    horizon: int | None = None,
    discount: float | None = None,
    temperature: float | str = 1.0,
    behavior: Log | None = None,
    legal: Any = None,
    model: Any = None,
    delta: float = 0.05,
    draws: int = 200,
    seed: int = 0,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Which of these rewards explains the expert best? No threshold is needed.

    The expert is taken to be soft-optimal (logit), as under `Entropy`.

    Args:
        expert: The expert's decisions, from `read_log`.
        rewards: Names, and for each a formula, a function of a DataFrame, an array or a table.
        horizon: The number of decisions that the expert plans for.
        discount: Its discount. Give this, `horizon` or both.
        temperature: How noisy the expert is, in the rewards' units. "fit" finds the likeliest
            temperature for each reward, so that their scales do not matter.
        behavior: A second log, of any policy. It informs the transitions alone.
        legal: The actions that can be played, as a formula or an (S, A) mask.
        model: The dynamics, as for `screen`.
        delta: The probability with which the truly best reward may be ruled out.
        draws: Posterior draws of the dynamics. A known `MDP` needs none.
        seed: The same seed gives the same result.
        progress: Whether to show a progress bar. By default, on long runs in a terminal.

    Returns:
        A row for each reward, in the given order: its `log_likelihood`, its `gap` to the best,
        the gap's standard error `se`, whether it is `ruled_out`, its `temperature` and a `note`.
        The figures are NaN for a reward that depends on a state that the logs never show.
    """
    settings = Settings(
        threshold=0, horizon=horizon, discount=discount, delta=delta, draws=draws, seed=seed
    )
    progress = check_progress(progress)
    fit = isinstance(temperature, str) and choice(temperature, "temperature", ["fit"])
    given = None if fit else number(temperature, "temperature", least=1e-100, most=1e100)
    inputs = check_inputs(expert, rewards, settings, behavior=behavior, legal=legal, model=model)
    (evidence, problem, model, _), horizon = inputs, settings.horizon
    task, count = problem.task, len(problem.names)
    numbers = 6 * (horizon or 1) * evidence.legal.size + 3 * len(expert.episodes) + settings.draws
    check_memory(8.0 * count * numbers, f"Ranking {count:,} rewards", "Rank fewer at a time.")
    fitted = fit_model(
        model,
        evidence,
        horizon=horizon,
        draws=settings.draws,
        seed=settings.seed,
        progress=progress,
    )
    choices, kernel = choices_of(evidence.expert, horizon), fitted.transitions.mean
    temperatures = best_temperatures(choices, task, kernel) if fit else np.full(count, given)
    soft = tempered(task, temperatures)
    if task.undiscounted:
        endless = np.isinf(settle(soft, fitted.start.mean @ plan(soft, kernel)[0]))
        mend = "has no finite soft value with discount=1. Give a horizon, or a discount below 1."
        refuse_rewards(problem, endless, mend)

    unshown = _unshown(inputs, rewards)
    scores = choices.score(soft, kernel)
    scores[:, list(unshown)] = np.nan
    known = isinstance(dynamics_of(model), MDP)
    drawn = [] if known else [*_drawn(choices, soft, fitted, settings, progress)]
    table = _compared(scores, np.reshape(drawn, (-1, count)), settings.delta)
    table["temperature"] = np.where(table["gap"].isna(), np.nan, temperatures)
    mends = "other rewards" if fit else 'temperature="fit"'
    if len(evidence.space.endings):
        mends += ", or a cost for each step: without one, a logit expert puts off ending"
    random_play = choices.at_random(evidence.legal)
    notes = [_note(row, problem.names, random_play, mends) for row in table.itertuples()]
    shared = [*_log_notes(choices, evidence.expert), *fitted.doubts]
    table["note"] = [" ".join([unshown.get(i, n), *shared]).strip() for i, n in enumerate(notes)]
    return table.drop(columns="rival").set_axis(problem.names)


def _drawn(
    choices: Choices, task: Task, fitted: Fitted, settings: Settings, progress: bool | None
) -> Iterator[PerReward]:
    """The log-likelihoods in each posterior draw of the dynamics."""
    for index in progress_bar(progress, "draw", range(settings.draws)):
        yield choices.score(task, fitted.draw(settings.seed, index).kernel).sum(axis=0)


def _compared(
    scores: Float[np.ndarray, "group reward"], drawn: Float[np.ndarray, "draw reward"], delta: float
) -> pd.DataFrame:
    """The table's figures, and the likeliest `rival` that rules each reward out."""
    total, groups = scores.sum(axis=0), len(scores)
    level = delta / max(np.isfinite(total).sum() - 1, 1)
    # Draws are measured from the total, not from their own mean: noisy dynamics also bias it.
    errors = np.vstack(
        [
            (scores - total / groups) * np.sqrt(groups / max(groups - 1, 1)),
            (drawn - total) / np.sqrt(max(len(drawn), 1)),
        ]
    )
    rivals = np.argsort(-total, kind="stable")[:_RIVALS]
    gap = total[rivals, None] - total
    se = np.array([np.linalg.norm(errors[:, [rival]] - errors, axis=0) for rival in rivals])
    beaten = (gap > -np.log(level)) & (gap > -stdtrit(groups - 1, level) * se)
    columns = {"log_likelihood": total, "gap": gap[0], "se": se[0], "ruled_out": beaten.any(axis=0)}
    return pd.DataFrame(columns | {"rival": np.where(beaten[0], -1, rivals[beaten.argmax(axis=0)])})


def _unshown(inputs: Inputs, rewards: Mapping[str, Any]) -> dict[int, str]:
    """Notes on the rewards with a prize or a penalty in a state that the logs never show.

    Learned dynamics hardly ever lead to such a state, so it would seem to have no effect.
    """
    evidence, problem, model, _ = inputs
    if not isinstance(dynamics_of(model), Program | None):
        return {}
    opposite = replace(problem.task, pair=-problem.task.pair, arrival=-problem.task.arrival)
    penalties = find_unshown(rewards, replace(problem, task=opposite), evidence.pooled)
    return {
        reward: f"Not ranked: it depends on {found.where}, which the logs never show. Say how "
        "that is reached, with model= or behavior=."
        for reward, found in {**penalties, **problem.unshown}.items()
    }


def _note(row: Any, names: pd.Index, random_play: float, mends: str) -> str:
    if np.isinf(row.temperature):
        return "It explains the decisions no better than a reward of zero."
    if row.gap == 0 and row.log_likelihood < random_play - 1e-6:
        return f"It is the best of these, but random play is likelier still. Try {mends}."
    if row.ruled_out and row.rival >= 0:
        return f"Ruled out by {label(names, row.rival)!r}, against which its se is smaller."
    return ""


def _log_notes(choices: Choices, log: Log) -> Iterator[str]:
    if late := len(log) - int(choices.counts.sum()):
        yield f"{late:,} decisions beyond the horizon are left out."
    groups = choices.counts.shape[0]
    if groups <= _FEW_GROUPS or "of one" in choices.grouping:
        yield f"se rests on only {groups} {choices.grouping}."
