"""What the expert would do if things changed. In each draw it plans again, before and after."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_irl._util.arguments import choice, whole_number
from bayes_irl._util.errors import InputError
from bayes_irl._util.limits import check_limit
from bayes_irl._util.wording import figure
from bayes_irl.choice.model import Mixture
from bayes_irl.data.formula import Formula
from bayes_irl.inference.analysis import Analysis, mixtures
from bayes_irl.inference.changes import Change, in_parameters, in_words, read_change
from bayes_irl.inference.draws import Draws
from bayes_irl.inference.outcomes import Backing, Cases, Found, Sample, Scenario
from bayes_irl.inference.paths import Window
from bayes_irl.inference.problem import Environment
from bayes_irl.inference.summary import quantiles
from bayes_irl.results.estimation import WhatIf
from bayes_irl.rewards.batch import check_names

_SIDES = ("before", "after", "change")
_MOST_GUESSED = 0.35
_LEAST_EVIDENCE, _LEAST_IN_RARER_STATES = 50, 400
_RULES = (
    "Say how the state changes, with model=Dynamics(...); `bayes-irl inspect` drafts the rules."
)
_NOISELESS = (
    "There is no interval: this expert seems to have no noise but random slips, and then the log "
    'does not tell how it would respond. assume="model" gives the logit model\'s answer.'
)
_WIDER = (
    "The intervals allow for people who differ, slips and other shapes of noise. They still "
    "assume the reward's form, the discount, and that the state is complete."
)
_AS_WRITTEN = (
    "This takes the model as written: logit noise, no slips, the reward's form, the discount, a "
    "complete state, and people who differ only as it says."
)


class _Request(NamedTuple):
    """`doubts` are the fit's."""

    outcomes: Mapping[str, Any]
    window: Window
    welfare: Formula | None
    change: Change
    doubts: list[str]
    delta: float


def what_if(
    analysis: Analysis,
    outcomes: Any,
    changes: dict[str, Any],
    *,
    over: Any,
    start: Any,
    by: Any,
    welfare: Any,
    assume: Any,
    doubts: list[str],
    stored: Sample | None,
) -> WhatIf:
    """`changes` has whichever of `parameters`, `reward`, `model`, `legal` and `columns` were given.

    `stored` takes the place of the written model's draws, and `doubts` are the fit's.
    """
    spec, problem = analysis.spec, analysis.problem
    window = _window(over, start, by, problem.environment)
    if assume is not None:
        choice(assume, "assume", ["model"])
    _check_outcomes(outcomes, welfare)
    unit = None if welfare is None else in_parameters(welfare, "welfare", spec.names)
    change = read_change(problem, changes, window)
    for name, form in outcomes.items():  # so that a slip of the pen need not wait for the draws
        what = f"outcome {name!r}"
        uses = problem.environment.payoff(form, change.environment.spec.names, what).uses
        if added := uses.difference(spec.names):
            raise InputError(
                f"{what} uses {min(added)!r}, which has no value before the change. Write its "
                "value as a number."
            )
    request = _Request(outcomes, window, unit, change, doubts, spec.delta)
    if assume == "model" or not spec.draws:
        sample = stored or _sample(analysis, [analysis.draws] if spec.draws else [])
        table = _noted(_answered(analysis, request, sample), [_AS_WRITTEN])
    else:
        table = _under_the_wider_model(analysis, request, stored)
    return WhatIf(table, in_words(changes), window.over, spec.delta)


def _window(over: Any, start: Any, by: Any, environment: Environment) -> Window:
    if isinstance(over, str):
        over = choice(over, "over", ("episode", "long-run", "log"))
    else:
        over = check_limit(whole_number(over, "over"), "stages", "over", "Lower over=.")
    if start is not None:
        start = choice(start, "start", ("first", "last"))
    if start == "last" and over == "log":
        raise InputError('over="log" follows each episode from its first state. Leave start= out.')
    orders = environment.evidence.space.orders
    return Window(over, start, None if by is None else Formula(by, "by", orders))


def _check_outcomes(outcomes: Any, welfare: Any) -> None:
    if not isinstance(outcomes, Mapping) or not (outcomes or welfare):
        raise InputError('outcomes must map names to formulas, as in {"stops": "action == 1"}.')
    if outcomes:
        check_names(outcomes)
    if welfare is not None and "welfare" in outcomes:
        raise InputError("An outcome is named 'welfare', which welfare= adds. Rename it.")


def _sample(analysis: Analysis, sets: Sequence[Draws]) -> Sample:
    model = sets[0].model if sets else analysis.predictive[0]
    fixed, rows = analysis.maxima_in(model), analysis.resampling.rows if sets else 0
    counts = [len(own.points) for own in sets]
    people = mixtures(model, np.vstack([fixed, *(own.points for own in sets)]))
    number = np.concatenate([np.full(len(fixed), -1), *map(np.arange, counts)])
    tilt = np.vstack([np.zeros((len(fixed), rows), np.float32), *(own.tilts for own in sets)])
    guess = analysis.estimate.surface.guesses[0]
    return Sample(Cases(people, None, number, tilt), model.population.features, counts, guess)


def stored_sample(
    analysis: Analysis, thetas: Float[np.ndarray, "case group parameter"], draws: int
) -> Sample:
    """From a file that holds each group's draws, and not the priors that they were made under."""
    groups, number = thetas.shape[1], np.arange(len(thetas)) - (len(thetas) - draws)
    odds = np.broadcast_to(-1e9 * (1 - np.eye(groups)), (len(thetas), groups, groups))
    tilt = np.zeros((len(thetas), analysis.resampling.rows if draws else 0), np.float32)
    cases = Cases(Mixture(thetas, np.ones_like(thetas), odds), None, number.clip(-1), tilt)
    return Sample(cases, np.eye(groups), [draws] if draws else [])


def _under_the_wider_model(
    analysis: Analysis, request: _Request, stored: Sample | None
) -> pd.DataFrame:
    wider = analysis.wider
    table = _answered(analysis, request, _sample(analysis, wider.draws))
    if stored is not None:
        table = _hull(_answered(analysis, request, stored), table)
    if wider.noiseless:
        return _noted(_without_answer(table, ("", "_lower", "_upper")), [_NOISELESS])
    failed = (check.message for own in wider.draws for check in own.checks)
    return _noted(table, [_WIDER, *failed])


def _answered(analysis: Analysis, request: _Request, sample: Sample) -> pd.DataFrame:
    change, people = request.change, sample.cases.people
    cases = sample.cases._replace(unit=_units(request.welfare, analysis.spec.names, people))
    asked = request.outcomes, request.window, sample._replace(cases=cases)
    now = Scenario(analysis, analysis.problem.environment, *asked)
    later = Scenario(analysis, change.environment, *asked)
    change.check_used(later.uses)
    before, tables = now.run(cases), []
    if before.transitions.unseen > _MOST_GUESSED:
        raise InputError(
            "This what-if would average over a chain of states that is "
            f"{before.transitions.unseen:.0%} guessed, since the log shows most of its steps once "
            f"or never. {_RULES} A column that changes from row to row, such as a price, belongs "
            "in read_log(covariates=)."
        )
    for setting in change.settings:
        after = later.run(cases._replace(people=change.people(people, setting)))
        tables.append(_judged(_table(request, sample.sets, before, after), before, after, request))
    return tables[0] if change.swept is None else _as_a_sweep(tables, change.swept)


def _units(
    welfare: Formula | None, names: tuple[str, ...], people: Mixture
) -> Float[np.ndarray, "case node"] | None:
    """What one unit of welfare is worth to each node, at the parameters before the change."""
    if welfare is None:
        return None
    theta = np.moveaxis(people.theta * people.factor, -1, 0)
    unit = welfare.evaluate(dict(zip(names, theta, strict=True)))
    if not ((unit[0] > 0).all() or (unit[0] < 0).all()):
        welfare.refuse(
            "it is 0 for some people, or differs in sign, so their welfare has no mean in its "
            "units. Keep it out of vary=, or give its parameter a prior that fixes its sign."
        )
    return unit


def _table(request: _Request, sets: list[int], before: Found, after: Found) -> pd.DataFrame:
    """An interval is the hull of those from each set of draws, and of the fits at any bounds."""
    names = [*request.outcomes] if request.welfare is None else [*request.outcomes, "welfare"]
    index = pd.Index(names, name="outcome", tupleize_cols=False)
    old, new = before.values, after.values
    if before.levels is not None:
        levels, old, new = _at_the_same_levels(before, after, request.window)
        index = pd.MultiIndex.from_product([index, levels])
    values = np.stack([old, new, new - old], axis=1).swapaxes(2, 3).reshape(len(old), 3, -1)
    fixed, *drawn = np.split(values, len(values) - np.cumsum(sets[::-1], dtype=int)[::-1])
    ends = {"": fixed[0], "_lower": np.nan * fixed[0], "_upper": np.nan * fixed[0]}
    if drawn:
        medians, lowers, uppers = np.stack([quantiles(x, request.delta) for x in drawn], axis=1)
        ends[""] = medians[0]
        ends["_lower"] = np.min([*lowers, *fixed[1:]], axis=0)
        ends["_upper"] = np.max([*uppers, *fixed[1:]], axis=0)
    columns = {side + end: x[at] for at, side in enumerate(_SIDES) for end, x in ends.items()}
    columns |= {f"{side}_mle": own for side, own in zip(_SIDES, fixed[0], strict=True)}
    return pd.DataFrame(columns, index)


def _at_the_same_levels(
    before: Found, after: Found, window: Window
) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """Those that either side reaches. At the others, a side's sum is 0 and its mean is NaN."""
    assert before.levels is not None and after.levels is not None
    levels = before.levels.union(after.levels)
    both = np.full((2, len(before.values), len(levels), before.values.shape[2]), np.nan)
    for side, own in zip(both, (before, after), strict=True):
        side[:, levels.get_indexer(own.levels)] = own.values
    reached = ~np.isnan(both[:, 0, :, 0]).all(axis=0)
    old, new = (both if window.per_decision else np.nan_to_num(both))[:, :, reached]
    return levels[reached], old, new


def _leaves_the_log(before: Backing, after: Backing) -> bool:
    """Whether the log shows little of the new plan, and far less than of the old: a heuristic.

    A plan that goes to rarer states needs more, since a learned chain ends where the log does.
    """
    least = _LEAST_IN_RARER_STATES if after.astray > before.astray else _LEAST_EVIDENCE
    few = after.evidence < min(least, before.evidence / 4)
    return bool(few or after.unseen > max(_MOST_GUESSED, before.unseen))


def _judged(table: pd.DataFrame, before: Found, after: Found, request: _Request) -> pd.DataFrame:
    """With its notes; and without an answer, if the new plan rests on guessed dynamics."""
    note = ""
    if _leaves_the_log(before.transitions, after.transitions):
        table = _without_answer(table, ("", "_mle", "_lower", "_upper"))
        carried = _carried(before.transitions, after.transitions, "transitions")
        note = f"There is no answer: {carried}, so the dynamics there are a guess. {_RULES}"
    elif _leaves_the_log(before.decisions, after.decisions):
        carried = _carried(before.decisions, after.decisions, "decisions")
        note = f"This answer rests on the reward's form alone: {carried}."
    return _noted(table.assign(note=note), [*request.doubts, *before.notes, *after.notes])


def _carried(before: Backing, after: Backing, what: str) -> str:
    return (
        "after the change the expert goes where the log has hardly been. About "
        f"{figure(after.evidence, 2)} logged {what} carry its new plan, against "
        f"{figure(before.evidence, 2)} before"
    )


def _noted(table: pd.DataFrame, remarks: Iterable[str]) -> pd.DataFrame:
    added = " ".join(filter(None, dict.fromkeys(remarks)))
    return table.assign(note=[f"{note} {added}".strip() for note in table["note"]])


def _without_answer(table: pd.DataFrame, ends: tuple[str, ...]) -> pd.DataFrame:
    blank = {"": np.nan, "_mle": np.nan, "_lower": -np.inf, "_upper": np.inf}
    return table.assign(**{side + end: blank[end] for side in _SIDES[1:] for end in ends})


def _as_a_sweep(tables: list[pd.DataFrame], swept: pd.Index) -> pd.DataFrame:
    """Indexed by the outcome, then the swept values, and then any levels of `by`."""
    table, at = pd.concat(tables, keys=swept), swept.nlevels
    table = table.reorder_levels([at, *range(at), *range(at + 1, table.index.nlevels)])
    outcome = table.index.get_level_values(0).factorize()[0]
    return table.iloc[np.argsort(outcome, kind="stable")]


def _hull(table: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    lower, upper = ([side + end for side in _SIDES] for end in ("_lower", "_upper"))
    table[lower] = np.fmin(table[lower], other[lower])
    table[upper] = np.fmax(table[upper], other[upper])
    return table
