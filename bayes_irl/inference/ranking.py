"""Compare rewards by how likely they make a logit expert's decisions.

With R rewards, one is ruled out if its gap to some other passes two tests at level δ / (R - 1):

    gap > log((R - 1) / δ)    and    gap > t · se.

The first is Markov's inequality for a likelihood ratio, which holds in a log of any size if the
expert is logit. The second is Student's test over episodes, which holds in a long log whatever the
expert does. Its `se` also has the spread of the gap over posterior draws of the dynamics.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.optimize.elementwise import find_minimum
from scipy.special import stdtrit

from bayes_irl._util.arguments import choice, number
from bayes_irl._util.threads import check_progress
from bayes_irl._util.wording import figure
from bayes_irl.data.log import Log
from bayes_irl.dynamics.evidence import label
from bayes_irl.inference.candidates import Candidates, PerReward, candidates_for
from bayes_irl.uncertainty.clusters import neighbours, summed

_FEW_GROUPS = 5
_RIVALS = 100  # the likeliest rewards, with which every reward is compared
_LEAST_LOSS, _LEAST_LOSS_SHARE = 10, 0.05  # in nats, and of the log-likelihood
_DECADES = np.arange(-7.0, 8)  # of a reward's size over its temperature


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
    fit = isinstance(temperature, str) and choice(temperature, "temperature", ["fit"])
    given = None if fit else number(temperature, "temperature", least=1e-100, most=1e100)
    options = {
        "horizon": horizon,
        "discount": discount,
        "delta": delta,
        "draws": draws,
        "seed": seed,
    }
    setting = {"behavior": behavior, "legal": legal, "model": model}
    found = candidates_for(expert, rewards, options, setting, check_progress(progress))
    temperatures = _best_temperatures(found) if fit else np.full(len(found.size), given)
    drawn, scores = found.drawn(temperatures), found.scores(temperatures)
    scores[:, list(found.unshown)] = np.nan
    scores, grouping = _independent(scores, found.people.kind)
    table = _compared(scores, drawn, delta)
    table["temperature"] = np.where(table["gap"].isna(), np.nan, temperatures)

    mends = "other rewards" if fit else 'temperature="fit"'
    if found.may_end:
        mends += ", or a cost for each step: without one, a logit expert puts off ending"
    names = pd.Index(list(rewards), name="reward", tupleize_cols=False)
    shared, notes = [*_log_notes(found, expert, len(scores), grouping), *found.notes], []
    for at, row in enumerate(table.itertuples()):
        own = [found.unshown.get(at) or _note(row, names, found.at_random, mends), *shared]
        if len(drawn) and not row.ruled_out and at not in found.unshown:
            own.append(_noise_note(row.log_likelihood, drawn[:, at]))
        notes.append(" ".join(filter(None, own)))
    return table.assign(note=notes).drop(columns="rival").set_axis(names)


def _best_temperatures(found: Candidates) -> PerReward:
    """Each reward's likeliest temperature. It is infinite where the reward is best ignored."""

    def loss(decade: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        every = np.zeros(len(found.size))  # all rewards step together, so one program serves
        every[rewards] = decade
        return -found.scores(found.size / 10**every).sum(axis=0)[rewards]

    rewards = np.arange(len(found.size))
    coarse = _DECADES[1 + np.argmin([loss(decade, rewards) for decade in _DECADES[1:-1]], axis=0)]
    best = find_minimum(
        loss, (coarse - 1, coarse, coarse + 1), args=(rewards,), tolerances={"xatol": 1e-4}
    )
    ignored = ~best.success & (coarse == _DECADES[1])
    return np.where(ignored, np.inf, found.size / 10 ** np.where(best.success, best.x, coarse))


def _independent(scores: Float[np.ndarray, "person reward"], kind: str) -> tuple[np.ndarray, str]:
    """Where no clusters were named, neighbours that favour the same rewards are summed."""
    best = np.argsort(-scores.sum(axis=0), kind="stable")[: min(4, np.isfinite(scores[0]).sum())]
    gaps = scores[:, best[1:]] - scores[:, best[:1]]
    places = [] if kind == "cluster" else [np.arange(len(scores))]
    block = neighbours(gaps - gaps.mean(axis=0), places).block
    if block.max() + 1 < len(scores):
        return summed(scores, block), "blocks of neighbouring episodes, since those are alike"
    return scores, "stretches of time" if kind == "stretch" else f"{kind}s"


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


def _note(row: Any, names: pd.Index, random_play: float, mends: str) -> str:
    if np.isinf(row.temperature):
        return "It explains the decisions no better than a reward of zero."
    if row.gap == 0 and row.log_likelihood < random_play - 1e-6:
        return f"It is the best of these, but random play is likelier still. Try {mends}."
    if row.ruled_out and row.rival >= 0:
        return f"Ruled out by {label(names, row.rival)!r}, against which its se is smaller."
    return ""


def _noise_note(log_likelihood: float, drawn: Float[np.ndarray, " draw"]) -> str:
    """Whether the decisions are much less likely under a typical draw of the dynamics."""
    loss = log_likelihood - np.median(drawn)
    if loss <= max(_LEAST_LOSS, -_LEAST_LOSS_SHARE * log_likelihood):
        return ""
    return (
        "It leans on details of the dynamics that the logs hardly show: under other dynamics that "
        f"suit them as well, its log-likelihood falls by {figure(loss, 2)}. Say more about the "
        "dynamics with model=, or add a behavior= log."
    )


def _log_notes(found: Candidates, log: Log, groups: int, grouping: str) -> Iterator[str]:
    if late := len(log) - len(found.people.of):
        yield f"{late:,} decisions beyond the horizon are left out."
    usual = "episodes" if log.clusters is None else "clusters"
    if groups <= _FEW_GROUPS or grouping != usual:
        yield f"se rests on only {groups} {grouping}."
