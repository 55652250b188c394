"""From a fit's points to the quantities that it reports, and their tables."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.choice.population import Point
from bayes_irl.data.formula import Formula
from bayes_irl.inference.analysis import Analysis
from bayes_irl.inference.optimize import Basis, Points
from bayes_irl.results.estimation import Estimation, sentences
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
    priors = analysis.estimate.surface.model.priors.take(slice(size))
    sd = abs(points[:, size : size + len(spec.vary)] if spec.normal else points[:, :0])
    if spec.types == 1 or not len(points):
        types = np.zeros((len(points), spec.types, 1 + len(spec.vary)))
        return Quantities(priors.value(points[:, :size]), types, sd)
    y, share = _types(analysis, points)
    usual = _types(analysis, analysis.estimate.point[None])[0][0, type_order(analysis)]
    gaps = (usual[:, None] - y[:, None]) @ analysis.maximum.estimate.root.T
    order = np.array([linear_sum_assignment(cost)[1] for cost in (gaps**2).sum(axis=-1)])
    theta = priors.value(np.take_along_axis(y, order[..., None], axis=1))
    share = np.take_along_axis(share, order, axis=1)[..., None]
    types = np.concatenate([share, theta[..., list(spec.varying)]], axis=2)
    return Quantities((share * theta).sum(axis=1), types, sd)


def _slopes(analysis: Analysis, basis: Basis) -> Quantities:
    """Along each column. Differences of values would lose their digits under a wide range."""
    spec, point, size = analysis.spec, analysis.estimate.point, len(analysis.spec.names)
    priors = analysis.estimate.surface.model.priors.take(slice(size))
    if spec.types == 1 or not basis.size:
        theta = basis[:size].T * priors.stretch(point[:size])
        return quantities(analysis, basis.T)._replace(theta=theta)
    order = type_order(analysis)
    y, share = (part[:, order] for part in _types(analysis, point[None]))
    of_theta = _types(analysis, basis.T)[0][:, order] * priors.stretch(y)
    of_share = (_types(analysis, point + _STEP * basis.T)[1][:, order] - share)[..., None] / _STEP
    of_mean = (share[..., None] * of_theta + of_share * priors.value(y)).sum(axis=1)
    types = np.concatenate([of_share, of_theta[..., list(spec.varying)]], axis=2)
    return Quantities(of_mean, types, basis.T[:, :0])


def error_roots(analysis: Analysis) -> list[Quantities]:
    """The change in each quantity along each column of the two roots of the covariance."""
    return [_slopes(analysis, root) for root in analysis.errors]


def unsettled(analysis: Analysis) -> Quantities:
    """For people who differ, which quantities owe most of their error to flat directions.

    A parameter that has no estimate among people who are alike is left out.
    """
    found, varying = analysis.identification, list(analysis.spec.varying)
    hessian, flat = analysis.hessian
    theta, types, sd = (
        (part[flat] ** 2).sum(axis=0) > (part**2).sum(axis=0) / 2
        for part in _slopes(analysis, hessian)
    )
    known = ~(found.lost | found.open)
    return Quantities(
        theta & known, types & np.append(True, known[varying]), sd & known[varying][: len(sd)]
    )


def standard_error(roots: Any) -> np.ndarray:
    """The larger of the Hessian's and the clustered one."""
    return np.max([np.linalg.norm(root, axis=0) for root in roots], axis=0)


def table_of(
    index: pd.Index, draws: np.ndarray, mle: np.ndarray, se: np.ndarray, delta: float
) -> pd.DataFrame:
    median, lower, upper = quantiles(draws, delta)
    columns = {"median": median, "lower": lower, "upper": upper, "mle": mle, "se": se}
    return pd.DataFrame({name: np.ravel(x) for name, x in columns.items()} | {"note": ""}, index)


def without_interval(table: pd.DataFrame) -> list[str]:
    """The parameters whose interval lacks an end."""
    return table.index[np.isinf(table[["lower", "upper"]]).any(axis=1)].tolist()


class OwnValues(NamedTuple):
    """The varying parameters of each person, under a normal population."""

    value: Float[np.ndarray, "draw person varying"]
    centre: Float[np.ndarray, "draw 1 varying"]


def own_values(
    analysis: Analysis, model: Any, points: Points, random: bool, stream: Any = 0
) -> OwnValues:
    """From NUTS's draws; or else from the normal approximation to each person's posterior.

    That gives its mean, or if `random` a draw from the `stream` of this number.
    """
    population = getattr(model.population, "normal", model.population)
    priors, shape = model.priors.take(list(population.varying)), population.sites.at.shape
    first = population.parameters + shape[1]
    rng, found = generator(analysis.spec.seed, Stream.PEOPLE, stream), []
    for point in points:
        centre, sd = population.moments(point)
        mean, root, _ = population.posterior(point, np)
        if len(point) > first:
            noise = point[first:].reshape(shape)
        else:
            noise = rng.normal(size=shape) if random else np.zeros(shape)
        found.append(centre + sd * (mean + np.einsum("nvw,nw->nv", root, noise)))
    centres = population.moments(points)[0][:, None]
    return OwnValues(priors.value(np.reshape(found, (-1, *shape))), priors.value(centres))


def people_draws(analysis: Analysis) -> OwnValues:
    """Those of the first draws alone, where all would take too much memory."""
    spec, estimate = analysis.spec, analysis.estimate
    if not spec.draws:
        return own_values(analysis, estimate.surface.model, estimate.point[None][:0], False)
    most = max(_MOST_VALUES // (len(analysis.problem.people.labels) * len(spec.vary)), 100)
    return own_values(analysis, analysis.draws.model, analysis.draws.points[:most], True)


def _groups(analysis: Analysis, drawn: OwnValues) -> pd.DataFrame:
    """`mle` is a person's mode at the population's maximum, and `se` their spread around it."""
    spec, point, people = analysis.spec, analysis.estimate.point, analysis.problem.people
    model: Any = analysis.estimate.surface.model
    best = own_values(analysis, model, point[None], False)

    def modes_and_spreads(point: Point) -> tuple[np.ndarray, np.ndarray]:
        centre, sd = model.population.moments(point)
        mean, root, _ = model.population.posterior(point, np)
        return centre + sd * mean, abs(sd) * np.linalg.norm(root, axis=2)

    modes, alone = modes_and_spreads(point)
    moves = (modes_and_spreads(point + _STEP * x)[0] - modes for x in analysis.errors.hessian.T)
    stretch = model.priors.take(list(spec.varying)).stretch(modes)
    se = stretch * np.sqrt(alone**2 + sum((move / _STEP) ** 2 for move in moves))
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
    """With what the log cannot tell. An open parameter's bounds stand in for its draws."""
    spec, found = analysis.spec, analysis.identification
    priors = analysis.maximum.estimate.surface.model.priors
    table.loc[found.lost | found.open, ["mle", "se"]] = np.nan, np.inf
    for at in np.flatnonzero(found.open):
        name, ends = spec.names[at], found.bounds[at]
        limits = ends[ends == [priors.low[at], priors.high[at]]]
        table.loc[name, "mle"] = limits[0] if len(limits) == 1 else np.nan
        if spec.priors[at] is None and np.isinf(ends).any():
            table.loc[name, ["median", "lower", "upper"]] = np.nan, *ends
    return table.assign(note=[" ".join(own) for own in _notes(analysis, theta)])


def _as_unsure_as(parameters: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """What the log cannot tell of a parameter, it cannot tell of its types, spread or people."""
    name = table.index.get_level_values("parameter")
    unsure = parameters.loc[np.isinf(parameters["se"]), "note"]
    rows = name.isin(unsure.index)
    table.loc[rows, ["mle", "se"]] = np.nan, np.inf
    table.loc[rows, "note"] = unsure[name[rows]].to_numpy()
    _blank_intervals(table, name.isin(without_interval(parameters)))
    return table


def _blank_intervals(table: pd.DataFrame, rows: np.ndarray) -> None:
    blank = {"median": np.nan, "lower": -np.inf, "upper": np.inf}
    blank |= {"difference": np.nan, "difference_lower": -np.inf, "difference_upper": np.inf}
    for column in table.columns.intersection(list(blank)):
        table.loc[rows, column] = blank[column]


def _blank_unsettled(analysis: Analysis, found: dict[str, pd.DataFrame]) -> None:
    """A draw's search does not get far along a flat direction, unless a firm prior pulls it."""
    spec = analysis.spec
    given = [name for name, prior in zip(spec.names, spec.priors, strict=True) if prior is not None]
    for name, rows in zip(("table", "types", "spread"), unsettled(analysis), strict=True):
        if (table := found.get(name)) is not None:
            table.loc[rows.ravel(), ["mle", "se"]] = np.nan, np.inf
            drawn = table.index.get_level_values("parameter").isin(given) | analysis.by_nuts
            _blank_intervals(table, rows.ravel() & ~drawn)


def tables(
    analysis: Analysis, roots: list[Quantities], people: OwnValues | None
) -> dict[str, pd.DataFrame]:
    """The `Estimation`'s tables of these names."""
    spec, estimate = analysis.spec, analysis.estimate
    points = analysis.draws.points if spec.draws else estimate.point[None][:0]
    drawn, best = quantities(analysis, points), quantities(analysis, estimate.point[None])

    def table(index: pd.Index, part: Callable[[Quantities], np.ndarray]) -> pd.DataFrame:
        se = standard_error(map(part, roots))
        return table_of(index, part(drawn), part(best), se, spec.delta)

    names, varying = (pd.Index(own, name="parameter") for own in (spec.names, spec.vary))
    parameters = _parameters(analysis, table(names, lambda x: x.theta), drawn.theta)
    found = {"table": parameters}
    if people is not None:
        linked = estimate.surface.model.priors.bounded[list(spec.varying)]
        notes = np.where(linked, "This is on the scale of a logarithm, or of a logit.", "")
        spread = table(varying, lambda x: x.sd).assign(note=notes.tolist())
        found["spread"] = _as_unsure_as(parameters, spread)
        found["groups"] = _as_unsure_as(parameters, _groups(analysis, people))
    if spec.types > 1:
        types = pd.RangeIndex(spec.types, name="type")
        index = pd.MultiIndex.from_product([types, varying.insert(0, "share")])
        found["types"] = _as_unsure_as(parameters, table(index, lambda x: x.types))
        membership = estimate.surface.evaluate(estimate.point[None]).membership[0]
        labels = analysis.problem.people.labels
        found["membership"] = pd.DataFrame(membership[:, type_order(analysis)], labels, types)
    if spec.vary:
        _blank_unsettled(analysis, found)
    if people is not None:
        found["spread"]["lower"] = found["spread"]["lower"].clip(0)
    return found


def derive_formulas(formulas: Any, names: Collection[str]) -> dict[Hashable, Formula]:
    if not isinstance(formulas, Mapping) or not formulas:
        raise InputError('derive takes names and formulas, as in {"ratio": "a/b"}.')
    found = {name: Formula(text, f"derived {name!r}") for name, text in formulas.items()}
    for formula in found.values():
        if unknown := formula.names.difference(names):
            name = min(unknown)
            formula.refuse(f"there is no parameter {name!r}. {suggest(name, names)}")
    return found


def derived(formulas: Any, estimation: Estimation, roots: Sequence[np.ndarray]) -> pd.DataFrame:
    """`se` is by the delta method, from the `roots` of the parameters' covariance, if any."""
    checked = derive_formulas(formulas, estimation.table.index.tolist())
    return pd.concat(_derived(*each, estimation, roots) for each in checked.items())


def _derived(
    name: Hashable, formula: Formula, estimation: Estimation, roots: Sequence[np.ndarray]
) -> pd.DataFrame:
    """A function of a parameter that has no interval has none."""
    table, mle = estimation.table, estimation.table["mle"].to_numpy()
    used = table[table.index.isin(formula.names)]

    def at(theta: Float[np.ndarray, "*draw parameter"]) -> np.ndarray:
        values = dict(zip(table.index, theta.T, strict=True))
        return np.broadcast_to(formula.unchecked(values), theta.shape[:-1]).astype(float)

    draws = np.zeros(0)
    if estimation.sampled and not without_interval(used):
        posterior = estimation.tree["posterior"]
        theta = np.zeros((posterior.sizes["chain"] * posterior.sizes["draw"], len(table)))
        for parameter in used.index:
            theta[:, table.index.get_loc(parameter)] = np.ravel(posterior[parameter])
        draws = at(theta)
    with np.errstate(invalid="ignore"):
        slopes = [(at(mle + _STEP * root) - at(mle)) / _STEP for root in roots]
    se = standard_error(slopes) if slopes else np.array(np.nan)
    index = pd.Index([name], name="parameter", tupleize_cols=False)
    row = table_of(index, draws, at(mle), se, estimation.delta)
    notes = list(used["note"])
    if np.isinf(used["se"]).any():
        row["se"] = np.inf
    if np.isnan(draws).any():
        notes.insert(0, f"{name} has no value in {np.isnan(draws).sum():,} of the draws.")
    if np.isnan(draws).any() or without_interval(used):
        row[["median", "lower", "upper"]] = np.nan, -np.inf, np.inf
    return row.assign(note=" ".join(dict.fromkeys(sentences(*notes))))
