"""From a fit's numbers to its tables, its sentences and its draws as ArviZ takes them."""

from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float
from scipy.special import ndtri

from bayes_irl._util.arviz_data import by_chain
from bayes_irl._util.wording import figure
from bayes_irl.inference.draws import ParameterDraws
from bayes_irl.inference.identification import Identification
from bayes_irl.inference.maximum import Errors, Maximum
from bayes_irl.inference.question import Question

_PRIOR_DOMINATES = 0.5  # the share of the prior's spread that the posterior keeps


def quantiles(
    draws: Float[np.ndarray, "draw *shape"], delta: float
) -> Float[np.ndarray, "3 *shape"]:
    """The median, the lower end and the upper end. They are NaN if there are no draws."""
    if not len(draws):
        return np.full((3, *draws.shape[1:]), np.nan)
    return np.quantile(draws, [0.5, delta, 1 - delta], axis=0, method="weibull")


def allowing_for_skew(
    draws: Float[np.ndarray, "draw *shape"], delta: float
) -> Float[np.ndarray, "3 *shape"]:
    """`quantiles` of a parameter, with the end on its short side moved out.

    On a thin log the posterior lies too far towards its long tail, by about its mean less its mode.
    By the Cornish-Fisher expansion, that is 3 / z² times the lean of the quantiles at ±z.
    """
    (median, lower, upper), sides = quantiles(draws, delta), quantiles(draws, 0.05)[1:]
    lean = 3 / ndtri(0.95) ** 2 * (sides.mean(axis=0) - median)
    ends = lower - np.maximum(lean, 0), upper - np.minimum(lean, 0)
    least, most = draws.min(axis=0, initial=np.inf), draws.max(axis=0, initial=-np.inf)
    return np.clip([median, *ends], least, most)


def parameter_notes(
    question: Question, found: Identification, drawn: ParameterDraws, least_curvature: Any
) -> dict[str, list[str]]:
    notes = {name: list(sentences) for name, sentences in found.notes.items()}
    for at, name in enumerate(question.names if question.draws else ()):
        if found.lost[:, at].all():
            notes[name].append("The interval of a parameter that is not identified is the prior's.")
        elif question.priors[at] is not None or name in (question.discount, question.temperature):
            spread = np.ptp(np.quantile(drawn.point[:, at], [0.25, 0.75])) / 1.349
            if spread * np.sqrt(least_curvature[at]) > _PRIOR_DOMINATES:
                notes[name].append(f"The prior of {name} counts for much here, beside the log.")
        if name in question.vary:
            sd = np.exp(drawn.log_sd[:, question.vary.index(name)])
            median, lower, upper = map(figure, quantiles(sd, question.delta))
            prior = question.priors[at]
            bounded = name in (question.temperature, question.discount) or (
                prior is not None and np.isfinite([prior.low, prior.high]).any()
            )
            notes[name].append(
                f"{name} is the centre of the groups. Their standard deviation is {median} "
                f"[{lower}, {upper}]{', on a log or logit scale' if bounded else ''}."
            )
    return notes


def tables(
    question: Question,
    maximum: Maximum,
    errors: Errors,
    found: Identification,
    theta: Float[np.ndarray, "draw 1+group parameter"],
    swamped: Bool[np.ndarray, " parameter"] | bool,
    notes: dict[str, list[str]],
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The parameters' table, and the groups' if any vary."""
    median, lower, upper = allowing_for_skew(theta, question.delta)
    missing, varies = found.lost | found.open, np.isin(question.names, question.vary)
    mle = np.where(missing, np.nan, maximum.top.theta[1:])
    se = np.where(missing, np.inf, np.maximum(*errors))
    between = mle.std(axis=0, ddof=1) if question.vary else 0
    within = np.sqrt((se**2).mean(axis=0))
    mle = np.vstack([mle.mean(axis=0), mle])
    se = np.vstack([np.where(varies, np.fmax(between, within) / np.sqrt(len(se)), se[0]), se])
    for at in np.flatnonzero(found.open.all(axis=0)):
        ends, prior = found.bounds[at], maximum.priors[at]
        limits = ends[ends == [prior.low, prior.high]]
        mle[:, at] = limits[0] if len(limits) == 1 else np.nan
        if question.priors[at] is None and np.isinf(ends).any():  # the draws are then the prior's
            lower[:, at], upper[:, at] = ends
            median[:, at] = np.clip(median[:, at], *ends)
    for at in np.flatnonzero(swamped):
        lower[:, at], upper[:, at] = maximum.priors[at].low, maximum.priors[at].high
        se[:, at] = np.inf
    columns = {"median": median, "lower": lower, "upper": upper, "mle": mle, "se": se}
    index = pd.Index(question.names, name="parameter")
    table = pd.DataFrame({name: column[0] for name, column in columns.items()}, index)
    table["note"] = [" ".join(notes[name]) for name in question.names]
    if question.groups is None:
        return table, None
    groups = pd.DataFrame(
        {name: column[1:, varies].ravel() for name, column in columns.items()},
        pd.MultiIndex.from_product([question.groups, index[varies]]),
    )
    alone = "This group's own log gives no maximum, so its figures rest on the other groups."
    return table, groups.assign(note=np.where(missing[:, varies].ravel(), alone, ""))


def arviz_groups(
    question: Question, drawn: ParameterDraws, diverging: np.ndarray
) -> dict[str, xr.Dataset]:
    if not question.draws:
        return {}
    variables: dict[str, Any] = {
        name: ((), drawn.theta[:, 0, at]) for at, name in enumerate(question.names)
    }
    for at, name in enumerate(question.vary):
        variables[f"{name}_sd"] = ((), np.exp(drawn.log_sd[:, at]))
        variables[f"{name}_group"] = (("group",), drawn.theta[:, 1:, question.names.index(name)])
    coords = {} if question.groups is None else {"group": _coordinate(question.groups)}
    groups = {
        "posterior": by_chain(variables, coords),
        "sample_stats": by_chain({"diverging": ((), diverging)}, {}),
    }
    if drawn.log_likelihood.size:
        log, coords = question.expert, {"episode": _coordinate(question.expert.episodes)}
        counted = np.bincount(
            log.episode, log.stage < (question.horizon or np.inf), len(log.episodes)
        )
        groups["log_likelihood"] = by_chain(
            {"decisions": (("episode",), drawn.log_likelihood)}, coords
        )
        groups["observed_data"] = xr.Dataset(
            {"decisions": ("episode", counted.astype(int))}, coords
        )
    return groups


def _coordinate(labels: pd.Index) -> np.ndarray:
    """Labels that netCDF can hold."""
    return labels.to_numpy() if labels.dtype.kind in "iuf" else np.array([*map(str, labels)], str)


def about(question: Question, sampler: str) -> dict[str, str]:
    """The data and the settings, as text."""
    reward = question.reward
    conditions: dict[str, Any] = {"horizon": question.horizon}
    if question.horizon is None or question.discount != 1:
        conditions["discount"] = question.discount
    conditions |= {"temperature": question.temperature, "delta": question.delta}
    found: dict[str, Any] = {
        "reward": reward if isinstance(reward, str) else getattr(reward, "__name__", "a function"),
        "expert": repr(question.expert).splitlines()[0],
        "behavior": question.behavior is not None and repr(question.behavior).splitlines()[0],
        "conditions": ", ".join(
            f"{name} {value if isinstance(value, str) else format(value, 'g')}"
            for name, value in conditions.items()
            if value is not None
        ),
        "legal": isinstance(question.legal, str) and question.legal,
        "model": repr(question.model),
        "draws": question.draws and f"{question.draws:,} by {sampler}, seed {question.seed}",
        "version": f"bayes_irl {version('bayes-irl')}",
    }
    return {name: text for name, text in found.items() if text}
