"""From a fit's points to the quantities that it reports, and their tables."""

from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.formula import Formula
from bayes_irl.inference.analysis import Analysis
from bayes_irl.inference.optimize import Points
from bayes_irl.results.estimation import Estimation
from bayes_irl.uncertainty.draws import Stream, generator
from bayes_irl.uncertainty.intervals import high_quantile, low_quantile

_PRIOR_DOMINATES = 0.5  # the share of the prior's spread that the posterior keeps
_MOST_VALUES = 20_000_000  # of people's parameters over the draws
_STEP = 1e-6  # standard errors


def quantiles(
    draws: Float[np.ndarray, "draw *shape"], delta: float
) -> Float[np.ndarray, "3 *shape"]:
    """The median, the lower end and the upper end. They are NaN if there are no draws."""
    if not len(draws):
        return np.full((3, *draws.shape[1:]), np.nan)
    return np.array(
        [np.median(draws, axis=0), low_quantile(draws, delta), high_quantile(draws, delta)]
    )


class Quantities(NamedTuple):
    """`theta` is the mean over types, or the centre of a normal population."""

    theta: Float[np.ndarray, "draw parameter"]
    types: Float[np.ndarray, "draw type share_and_varying"]
    sd: Float[np.ndarray, "draw varying"]


def _types(analysis: Analysis, points: Points) -> tuple[np.ndarray, np.ndarray]:
    """Each type's coordinates and share, in the points' own order."""
    model: Any = analysis.estimate.surface.model
    population, weight = model.population, model.panel.weight
    first, others, odds = population.parts(points)[:3]
    y = np.repeat(first[:, None], population.count, axis=1)
    y[:, 1:, list(population.varying)] = others
    features, kind = np.unique(population.features, axis=0, return_inverse=True)
    weight = np.bincount(np.broadcast_to(kind.ravel(), weight.shape), weight) / weight.sum()
    odds = np.pad(odds, ((0, 0), (0, 0), (1, 0)))
    return y, np.array([weight @ softmax(features @ own, axis=1) for own in odds])


def type_order(analysis: Analysis) -> np.ndarray:
    """The maximum's types, largest first."""
    return np.argsort(-_types(analysis, analysis.estimate.point[None])[1][0], kind="stable")


def quantities(analysis: Analysis, points: Points) -> Quantities:
    """Each point's types are matched to the maximum's, so that their labels do not swap."""
    spec, size = analysis.spec, len(analysis.spec.names)
    priors, none = (
        analysis.estimate.surface.model.priors.take(slice(size)),
        np.zeros((len(points), 0)),
    )
    if spec.types == 1 or not len(points):
        sd = abs(points[:, size : size + len(spec.vary)]) if spec.normal else none
        types = np.zeros((len(points), spec.types, 1 + len(spec.vary)))
        return Quantities(priors.value(points[:, :size]), types, sd)
    y, share = _types(analysis, points)
    usual = _types(analysis, analysis.estimate.point[None])[0][0, type_order(analysis)]
    gaps = (usual[:, None] - y[:, None]) @ analysis.maximum.estimate.root.T
    order = np.array([linear_sum_assignment(cost)[1] for cost in (gaps**2).sum(axis=-1)])
    theta = priors.value(np.take_along_axis(y, order[..., None], axis=1))
    share = np.take_along_axis(share, order, axis=1)[..., None]
    return Quantities(
        (share * theta).sum(axis=1),
        np.concatenate([share, theta[..., list(spec.varying)]], axis=2),
        none,
    )


def error_roots(analysis: Analysis) -> list[Quantities]:
    """The change in each quantity along each column of the two roots of the covariance."""
    point = analysis.estimate.point
    here = quantities(analysis, point[None])
    moved = (quantities(analysis, point + _STEP * root.T) for root in analysis.errors)
    return [
        Quantities._make((a - b) / _STEP for a, b in zip(own, here, strict=True)) for own in moved
    ]


def standard_error(roots: Any) -> np.ndarray:
    """The larger of the Hessian's and the clustered one."""
    return np.max([np.linalg.norm(root, axis=0) for root in roots], axis=0)


def table_of(
    index: pd.Index, draws: np.ndarray, mle: np.ndarray, se: np.ndarray, delta: float
) -> pd.DataFrame:
    columns = *quantiles(draws, delta), mle, se
    names = ("median", "lower", "upper", "mle", "se")
    return pd.DataFrame(dict(zip(names, map(np.ravel, columns), strict=True)), index).assign(
        note=""
    )


class OwnValues(NamedTuple):
    """The varying parameters of each person, under a normal population."""

    value: Float[np.ndarray, "draw person varying"]
    centre: Float[np.ndarray, "draw 1 varying"]


def own_values(analysis: Analysis, model: Any, points: Points, random: bool) -> OwnValues:
    """From NUTS's draws; or else from the normal approximation to each person's posterior."""
    population = getattr(model.population, "normal", model.population)
    priors, shape = model.priors.take(list(population.varying)), population.sites.at.shape
    first, rng = population.parameters + shape[1], generator(analysis.spec.seed, Stream.PEOPLE)
    found = []
    for point in points:
        centre, sd = population.moments(point)
        mean, root, _ = population.sites.posterior(centre, sd, np)
        noise = (
            point[first:].reshape(shape) if len(point) > first else random * rng.normal(size=shape)
        )
        found.append(centre + sd * (mean + np.einsum("nvw,nw->nv", root, noise)))
    return OwnValues(
        priors.value(np.reshape(found, (-1, *shape))),
        priors.value(population.moments(points)[0][:, None]),
    )


def people_draws(analysis: Analysis) -> OwnValues:
    """Those of the first draws alone, where all would take too much memory."""
    model, size = (
        analysis.estimate.surface.model,
        len(analysis.problem.people.labels) * len(analysis.spec.vary),
    )
    if not analysis.spec.draws:
        return own_values(analysis, model, analysis.estimate.point[None][:0], False)
    return own_values(
        analysis,
        analysis.draws.model,
        analysis.draws.points[: max(_MOST_VALUES // size, 100)],
        True,
    )


def _groups(analysis: Analysis, drawn: OwnValues) -> pd.DataFrame:
    """`mle` is a person's mode at the population's maximum, and `se` their spread around it."""
    spec, point, people = analysis.spec, analysis.estimate.point, analysis.problem.people
    model: Any = analysis.estimate.surface.model
    best = own_values(analysis, model, point[None], False)
    moved = own_values(analysis, model, point + _STEP * analysis.errors.hessian.T, False).value
    centre, sd = model.population.moments(point)
    mean, root, _ = model.population.sites.posterior(centre, sd, np)
    alone = (
        abs(sd)
        * np.linalg.norm(root, axis=2)
        * model.priors.take(list(spec.varying)).stretch(centre + sd * mean)
    )
    se = np.hypot(alone, np.linalg.norm(moved - best.value, axis=0) / _STEP)
    labels = people.labels.to_flat_index().rename("group")
    index = pd.MultiIndex.from_product([labels, pd.Index(spec.vary, name="parameter")])
    table = table_of(index, drawn.value, best.value, se, spec.delta).drop(columns="note")
    median, lower, upper = quantiles(drawn.value - drawn.centre, spec.delta).reshape(3, -1)
    difference = median if spec.draws else (best.value - best.centre).ravel()
    return table.assign(
        difference=difference, difference_lower=lower, difference_upper=upper, note=""
    )


def _notes(analysis: Analysis, theta: np.ndarray) -> list[list[str]]:
    spec, found, priors = analysis.spec, analysis.identification, analysis.maximum.priors
    notes = [[found.notes[name]] if name in found.notes else [] for name in spec.names]
    for at, name in enumerate(spec.names if spec.draws else ()):
        if found.lost[at]:
            notes[at].append("The interval of a parameter that is not identified is the prior's.")
        elif spec.priors[at] is not None or name in (spec.discount, spec.temperature):
            table = priors[at].table
            ends = table.coordinate(np.quantile(theta[:, at], [0.25, 0.75]))
            if np.ptp(np.interp(ends, table.knots[0], table.scores[0])) > 1.349 * _PRIOR_DOMINATES:
                notes[at].append(f"The prior of {name} counts for much here, beside the log.")
    return notes


def _parameters(analysis: Analysis, table: pd.DataFrame, theta: np.ndarray) -> pd.DataFrame:
    """With what the log cannot tell. An open parameter's draws are the prior's, so its bounds stand in."""
    spec, found, priors = (
        analysis.spec,
        analysis.identification,
        analysis.maximum.estimate.surface.model.priors,
    )
    table.loc[found.lost | found.open, ["mle", "se"]] = np.nan, np.inf
    for at in np.flatnonzero(found.open):
        name, ends = spec.names[at], found.bounds[at]
        limits = ends[ends == [priors.low[at], priors.high[at]]]
        table.loc[name, "mle"] = limits[0] if len(limits) == 1 else np.nan
        if spec.priors[at] is None and np.isinf(ends).any():
            table.loc[name, ["median", "lower", "upper"]] = np.nan, *ends
    return table.assign(note=[" ".join(own) for own in _notes(analysis, theta)])


def tables(
    analysis: Analysis, roots: list[Quantities], people: OwnValues | None
) -> dict[str, pd.DataFrame]:
    """The `Estimation`'s tables of these names."""
    spec, estimate = analysis.spec, analysis.estimate
    points = analysis.draws.points if spec.draws else estimate.point[None][:0]
    drawn, best = quantities(analysis, points), quantities(analysis, estimate.point[None])

    def table(index: pd.Index, part: Callable[[Quantities], np.ndarray]) -> pd.DataFrame:
        return table_of(
            index, part(drawn), part(best), standard_error(map(part, roots)), spec.delta
        )

    names, varying = (pd.Index(own, name="parameter") for own in (spec.names, spec.vary))
    found = {"table": _parameters(analysis, table(names, lambda x: x.theta), drawn.theta)}
    if people is not None:
        linked = estimate.surface.model.priors.bounded[list(spec.varying)]
        notes = np.where(linked, "This is on the scale of a logarithm, or of a logit.", "")
        found |= {
            "spread": table(varying, lambda x: x.sd).assign(note=notes),
            "groups": _groups(analysis, people),
        }
    if spec.types > 1:
        types = pd.RangeIndex(spec.types, name="type")
        found["types"] = table(
            pd.MultiIndex.from_product([types, varying.insert(0, "share")]), lambda x: x.types
        )
        membership = estimate.surface.evaluate(estimate.point[None]).membership[0]
        found["membership"] = pd.DataFrame(
            membership[:, type_order(analysis)], analysis.problem.people.labels, types
        )
    return found


def derived(formulas: Any, estimation: Estimation, roots: tuple) -> pd.DataFrame:
    """`se` is by the delta method. A function of a parameter that has no interval has none."""
    if not isinstance(formulas, Mapping) or not formulas:
        raise InputError('derive takes names and formulas, as in {"ratio": "a/b"}.')
    table, rows = estimation.table, []
    mle, posterior = table["mle"].to_numpy(), estimation.tree.get("posterior")
    for name, text in formulas.items():
        formula = Formula(text, f"derived {name!r}")
        if unknown := formula.names.difference(table.index):
            formula.refuse(
                f"there is no parameter {min(unknown)!r}. {suggest(min(unknown), table.index)}"
            )

        def at(theta: np.ndarray, formula: Formula = formula) -> np.ndarray:
            return np.broadcast_to(
                formula.unchecked(dict(zip(table.index, theta.T, strict=True))), theta.shape[:-1]
            )

        draws = (
            at(np.column_stack([np.ravel(posterior[x]) for x in table.index]))
            if posterior
            else np.zeros(0)
        )
        se = (
            np.nan
            if roots[0] is None
            else standard_error((at(mle + _STEP * x) - at(mle)) / _STEP for x in roots)
        )
        row = table_of(
            pd.Index([name], name="parameter", tupleize_cols=False),
            draws,
            at(mle),
            np.asarray(se),
            estimation.delta,
        )
        used = table.loc[table.index.isin(formula.names)]
        if np.isinf(used["se"]).any():
            row["se"] = np.inf
        if np.isnan(draws).any():
            row[["median", "lower", "upper"]] = np.nan, -np.inf, np.inf
        rows.append(row.assign(note=" ".join(dict.fromkeys(used["note"])).strip()))
    return pd.concat(rows)


def _clustering(analysis: Analysis) -> str:
    units, blocks, log = (
        analysis.problem.units,
        len(analysis.clusters.leverage),
        analysis.problem.log,
    )
    if units.kind == "stretch":
        return "stretches of time"
    if blocks < len(units.labels):
        return f"{blocks:,} blocks of neighbouring episodes"
    named = units.kind == "cluster" and log.clusters is not None and None not in log.clusters.names
    return " and ".join(map(str, log.clusters.names)) if named else units.kind  # type: ignore[union-attr]


def about(analysis: Analysis) -> dict[str, Any]:
    """The data and the settings, as text."""
    spec, used = analysis.spec, len(analysis.problem.decisions)
    conditions: dict[str, Any] = {"horizon": spec.horizon}
    if spec.horizon is None or spec.discount != 1:
        conditions["discount"] = spec.discount
    conditions |= {"temperature": spec.temperature, "delta": spec.delta}
    reward = (
        spec.reward
        if isinstance(spec.reward, str)
        else getattr(spec.reward, "__name__", "a function")
    )
    found: dict[str, Any] = {
        "reward": reward,
        "expert": repr(spec.expert).splitlines()[0],
        "decisions": f"{used:,} decisions"
        if used == len(spec.expert)
        else f"{used:,} of the log's {len(spec.expert):,} decisions",
        "behavior": spec.behavior is not None and repr(spec.behavior).splitlines()[0],
        "conditions": ", ".join(
            f"{name} {value if isinstance(value, str) else format(value, 'g')}"
            for name, value in conditions.items()
            if value is not None
        ),
        "priors": {
            name: prior.text
            for name, prior in zip(spec.names, analysis.maximum.priors, strict=True)
        },
        "cluster": _clustering(analysis),
        "types": spec.types > 1 and f"{spec.types}, which differ in {', '.join(spec.vary)}",
        "shares": ", ".join(spec.shares),
        "normal over people": spec.normal and ", ".join(spec.vary),
        "legal": isinstance(spec.legal, str) and spec.legal,
        "model": analysis.problem.uses_dynamics and repr(spec.model),
        "draws": spec.draws and f"{spec.draws:,} by {analysis.draws.sampler}, seed {spec.seed}",
        "version": f"bayes_irl {version('bayes-irl')}",
    }
    return {name: text for name, text in found.items() if text}
