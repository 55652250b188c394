"""What the expert would do if things changed. In each draw it plans again, before and after."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from bayes_irl._util.arguments import choice, whole_number
from bayes_irl._util.errors import InputError, suggest
from bayes_irl._util.limits import check_limit
from bayes_irl._util.wording import figure
from bayes_irl.choice.agent import make_agent
from bayes_irl.choice.model import Mixture
from bayes_irl.data.formula import Formula
from bayes_irl.dynamics.model import model_of
from bayes_irl.inference.analysis import Analysis, mixtures, padded
from bayes_irl.inference.changes import changed_environment, changed_people, in_words, sweeps
from bayes_irl.inference.outcomes import Cases, Side, Totals, Window, lay_paths, totals
from bayes_irl.inference.problem import Environment, reads_outcomes
from bayes_irl.inference.summary import quantiles
from bayes_irl.results.estimation import WhatIf
from bayes_irl.rewards.batch import check_names
from bayes_irl.rewards.formulas import KEEP_FINITE
from bayes_irl.rewards.parametric import check_finite, parametric_task
from bayes_irl.uncertainty.draws import map_draws, seed_key
from bayes_irl.uncertainty.rows import Recorded

_SIDES = ("before", "after", "change")
_ENDLESS = 1e7  # expected decisions
_MOST_GUESSED = 0.35
_LEAST_EVIDENCE = 200  # logged transitions, unless the fitted expert's own plan rests on few too
_RULES = (
    "Say how the state changes, with model=Dynamics(...); `bayes-irl inspect` drafts the rules."
)
_NOISELESS = (
    "There is no interval: this expert seems to have no noise but random slips, and then the log "
    'does not tell how it would respond. assume="model" gives the logit model\'s answer.'
)
_ASSUMED = {
    None: "The intervals allow for people who differ, slips and other shapes of noise. They still "
    "assume the reward's form, the discount, and that the state is complete.",
    "model": "This takes the model as written: logit noise, no slips, the reward's form, the "
    "discount, a complete state, and people who differ only as it says.",
}


class Sample(NamedTuple):
    """Cases of one population. The first is the maximum, and `sets` count the draws at the end."""

    cases: Cases
    features: Float[np.ndarray, "#person feature"]
    sets: list[int]


def _sample(analysis: Analysis, sets: list) -> Sample:
    model = sets[0].model if sets else analysis.predictive[0]
    fixed, rows = analysis.maxima_in(model), analysis.resampling.rows if sets else 0
    people = mixtures(model, np.vstack([fixed, *(own.points for own in sets)]))
    number = np.concatenate([np.full(len(fixed), -1), *(np.arange(len(x.points)) for x in sets)])
    tilt = np.vstack([np.zeros((len(fixed), rows), np.float32), *(own.tilts for own in sets)])
    return Sample(
        Cases(people, None, number, tilt), model.population.features, [len(x.points) for x in sets]
    )


def stored_sample(
    analysis: Analysis, thetas: Float[np.ndarray, "case group parameter"], draws: int
) -> Sample:
    """From a file that holds each group's draws, and not the priors that they were made under."""
    groups, number = thetas.shape[1], np.arange(len(thetas)) - (len(thetas) - draws)
    odds = np.broadcast_to(-1e9 * (1 - np.eye(groups)), (len(thetas), groups, groups))
    tilt = np.zeros((len(thetas), analysis.resampling.rows if draws else 0), np.float32)
    cases = Cases(Mixture(thetas, np.ones_like(thetas), odds), None, number.clip(-1), tilt)
    return Sample(cases, np.eye(groups), [draws] if draws else [])


class Request(NamedTuple):
    outcomes: Mapping[str, Any]
    window: Window
    welfare: Formula | None
    delta: float


def _window(over: Any, start: Any, by: Any) -> Window:
    if isinstance(over, str):
        over = choice(over, "over", ("episode", "long-run", "log"))
    else:
        over = check_limit(whole_number(over, "over"), "stages", "over", "Lower over=.")
    if start is not None:
        start = choice(start, "start", ("first", "last"))
    if start == "last" and over == "log":
        raise InputError('over="log" follows each episode from its first state. Leave start= out.')
    return Window(over, start, None if by is None else Formula(by, "by"))


def _units(request: Request, names: tuple[str, ...], people: Mixture) -> np.ndarray | None:
    """What one unit of welfare is worth to each node, at the parameters before the change."""
    if request.welfare is None:
        return None
    values = dict(zip(names, np.moveaxis(people.theta * people.factor, -1, 0), strict=True))
    if unknown := request.welfare.names - values.keys():
        request.welfare.refuse(
            f"there is no parameter {min(unknown)!r}. {suggest(min(unknown), names)}"
        )
    unit = request.welfare.evaluate(values)
    if not ((unit[0] > 0).all() or (unit[0] < 0).all()):
        request.welfare.refuse(
            "it is 0 for some people, or differs in sign, so their welfare has no mean in its "
            "units. Keep it out of vary=, or give its parameter a prior that fixes its sign."
        )
    return unit


class Found(NamedTuple):
    """One side's outcomes in each case, and at the maximum how far its dynamics are guessed."""

    values: Float[np.ndarray, "case level outcome"]
    levels: pd.Index | None
    guessed: float
    evidence: float
    notes: list[str]


def _side(
    analysis: Analysis,
    environment: Environment,
    request: Request,
    sample: Sample,
    changed: Any = (),
) -> Found:
    problem, spec, evidence = analysis.problem, environment.spec, environment.evidence
    window, cases, domain = request.window, sample.cases, environment.domain
    forms = {"reward": spec.reward} | {f"outcome {k!r}": x for k, x in request.outcomes.items()}
    reward, *outcomes = (environment.payoff(form, spec.names, what) for what, form in forms.items())
    values = dict(zip(spec.names, cases.people.theta[0, 0], strict=True))
    for what, payoff in zip(forms, (reward, *outcomes), strict=True):
        check_finite(payoff.table, values, what, KEEP_FINITE)
    _check_used(environment, changed, frozenset().union(*(x.uses for x in (reward, *outcomes))))
    outcomes += [] if request.welfare is None else [reward]
    payoffs = [reward, *outcomes]

    seen = environment.observables(evidence.expert, set().union(*(x.reads for x in payoffs)))
    seen.check_choices(problem.decisions)
    noise: Any = {"discount": spec.discount, "temperature": spec.temperature}
    agent = make_agent(reward, spec.names, seen, evidence.support, **noise)
    moves = agent.outlook is not None or reads_outcomes(reward)
    staged = any("stage" in x.reads or any(t.cells.shape[0] > 1 for t in x.table) for x in payoffs)
    staged |= agent.outlook is not None and not (evidence.layered and agent.outlook.fresh is None)
    stages = spec.horizon if spec.horizon and staged else 1
    paths, moments, levels, endless = lay_paths(problem, seen, window, sample.features, stages)

    chained = (endless or len(paths.moment) > 1) and len(domain.space.next_state) > 1
    needed = (
        moves or chained or any(map(reads_outcomes, outcomes)) or len(paths.moment) > 1 or endless
    )
    fitted = environment.fitted if needed else None
    counts = fitted.transitions.support_count if fitted and (moves or chained) else None
    if fitted and window.start == "last" and len(fitted.mean.kernel.probability) > 1:
        raise InputError('The dynamics change with the stage, so leave start="last" out.')
    given = (
        fitted
        and isinstance(fitted.start, Recorded)
        and window.start is None
        and window.over != "log"
    )
    drawn = bool(sample.sets)
    resampling = analysis.resampling._replace(top_up=None) if drawn else None
    if (
        resampling
        and fitted is not None
        and (not problem.uses_dynamics or fitted is not problem.environment.fitted)
    ):
        resampling = resampling._replace(tilt=None)
    side = Side(
        agent=agent,
        outcomes=parametric_task(
            [x.table for x in outcomes], domain, evidence.legal, evidence.support, discount=1.0
        ),
        situations=seen.situations(moments, [payoff.parts for payoff in payoffs]),
        paths=paths,
        kernel=fitted.mean.kernel if fitted else None,
        joint=fitted.joint if fitted and drawn and not fitted.known else None,
        start=fitted.mean.start if fitted and given else None,
        doubt=np.zeros(evidence.legal.shape).T
        if counts is None
        else 1 / (1 + counts.mean(axis=0).T),
        resampling=resampling,
        seed=seed_key(spec.seed),
        levels=1 if levels is None else len(levels),
        endless=endless,
        moves=moves,
    )
    job, count = (side, jax.tree.map(padded, cases)), len(cases.number)
    found: Totals = map_draws(totals, job, range(count), progress=analysis.progress, unit="plan")
    notes = [check.message for check in fitted.checks if not check.passed] if fitted else []
    by_person = window.by is not None and window.by.names <= evidence.expert.covariates.keys()
    return Found(
        _measured(found, window, by_person), levels, found.guessed[0], found.evidence[0], notes
    )


def _check_used(environment: Environment, changed: Any, used: frozenset[str]) -> None:
    spec = environment.spec
    for name in changed:
        if name in ("discount", "temperature") and name in used and getattr(spec, name) == name:
            raise InputError(
                f"parameters= sets {name!r}, which changes how the expert plans, and a formula "
                f"uses it too. Give the formula's parameter another name."
            )
        if name not in used | {spec.temperature, spec.discount}:
            raise InputError(
                f"parameters= changes {name!r}, which nothing uses. "
                f"{suggest(name, [other for other in spec.names if other in used])}"
            )


def _measured(
    found: Totals, window: Window, by_person: bool
) -> Float[np.ndarray, "case level outcome"]:
    """Means per decision, or sums per episode. A level that no decision reaches has NaN."""
    sums, decisions = found.sums[..., :-1], found.sums[..., -1:]
    episodes = found.episodes.sum(axis=1)[:, None, None]
    if window.over == "episode" and decisions[0].sum() > _ENDLESS * episodes[0].sum():
        raise InputError(
            'An episode may never end here, so its sum has no value. Use over="long-run" for the '
            "mean per decision, over= a number of decisions, or give infer a horizon."
        )
    if failed := (~np.isfinite(found.sums)).any(axis=(1, 2)).sum():
        raise InputError(
            f"The reward or an outcome has no finite value in {failed:,} of the draws. Fill in any "
            "missing covariates; or use where(condition, a, b), or priors that keep it finite."
        )
    if window.over in ("long-run", "log"):
        episodes = decisions
    elif by_person and (found.episodes[0] > 0).all():
        episodes = found.episodes[..., None]
    with np.errstate(all="ignore"):
        return np.where(decisions[:1] > 0, sums / episodes, np.nan)


def _table(request: Request, sample: Sample, before: Found, after: Found) -> pd.DataFrame:
    """An interval is the hull of those from each set of draws, and of the fits at any bounds."""
    names, levels = (
        [*request.outcomes, *([] if request.welfare is None else ["welfare"])],
        before.levels,
    )
    sides = [before.values, after.values]
    if levels is not None:
        levels = levels.union(after.levels)
        sides = [
            np.pad(own.values, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)[
                :, own.levels.get_indexer(levels)
            ]  # type: ignore[union-attr]
            for own in (before, after)
        ]
        reached = ~np.isnan(sides[0][0, :, 0]) | ~np.isnan(sides[1][0, :, 0])
        sides, levels = [side[:, reached] for side in sides], levels[reached]
        if request.window.over not in ("long-run", "log"):
            sides = [np.nan_to_num(side) for side in sides]
    values = (
        np.stack([*sides, sides[1] - sides[0]], axis=1).swapaxes(2, 3).reshape(len(sides[0]), 3, -1)
    )
    fixed, *sets = np.split(values, len(values) - np.cumsum(sample.sets[::-1], dtype=int)[::-1])
    median, lower, upper = fixed[0], *np.full((2, *fixed[0].shape), np.nan)
    if sets:
        medians, lowers, uppers = zip(*(quantiles(own, request.delta) for own in sets), strict=True)
        median, lower, upper = (
            medians[0],
            np.min([*lowers, *fixed[1:]], axis=0),
            np.max([*uppers, *fixed[1:]], axis=0),
        )
    index = pd.Index(names, name="outcome", tupleize_cols=False)
    ends = {"": median, "_lower": lower, "_upper": upper}
    columns = {side + end: x[at] for at, side in enumerate(_SIDES) for end, x in ends.items()}
    columns |= {f"{side}_mle": own for side, own in zip(_SIDES, fixed[0], strict=True)}
    return pd.DataFrame(
        columns, index if levels is None else pd.MultiIndex.from_product([index, levels])
    )


def _without_answer(table: pd.DataFrame, ends: tuple[str, ...]) -> pd.DataFrame:
    blank = {"": np.nan, "_mle": np.nan, "_lower": -np.inf, "_upper": np.inf}
    return table.assign(**{side + end: blank[end] for side in _SIDES[1:] for end in ends})


def _beyond_the_log(before: Found, after: Found, default_rows: bool) -> str:
    """Why there is no answer, if the new plan rests on guessed dynamics."""
    few = default_rows and after.evidence < min(_LEAST_EVIDENCE, before.evidence / 4)
    if not few and after.guessed <= max(_MOST_GUESSED, before.guessed):
        return ""
    return (
        "There is no answer: after the change the expert goes where the log has hardly been. About "
        f"{figure(after.evidence, 2)} logged transitions carry its new plan, against "
        f"{figure(before.evidence, 2)} before, and {after.guessed:.0%} of its steps are guessed. {_RULES}"
    )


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
    """`changes` holds those of `parameters`, `reward`, `model`, `legal` and `columns` that were given.

    `stored` takes the place of the written model's draws, and `doubts` are the fit's.
    """
    spec, environment, window = (
        analysis.spec,
        analysis.problem.environment,
        _window(over, start, by),
    )
    assume = None if assume is None else choice(assume, "assume", ["model"])
    if not isinstance(outcomes, Mapping) or not (outcomes or welfare):
        raise InputError('outcomes must map names to formulas, as in {"stops": "action == 1"}.')
    check_names(outcomes or {"welfare": ""})
    if welfare is not None and "welfare" in outcomes:
        raise InputError("An outcome is named 'welfare', which welfare= adds. Rename it.")
    request = Request(
        outcomes, window, None if welfare is None else Formula(welfare, "welfare"), spec.delta
    )
    swept, settings = sweeps(changes.get("parameters", {}), spec.names)
    later = changed_environment(environment, changes, settings[0])

    def answered(sample: Sample) -> pd.DataFrame:
        people = sample.cases.people
        sample = sample._replace(
            cases=sample.cases._replace(unit=_units(request, spec.names, people))
        )
        before, parts = _side(analysis, environment, request, sample), []
        default_rows = model_of(later.spec.model).default_rows
        if before.guessed > _MOST_GUESSED:
            raise InputError(
                f"This what-if would average over a chain of states that is {before.guessed:.0%} "
                f"guessed, since the log shows most of its steps once or never. {_RULES} A column "
                "that changes from row to row, such as a price, belongs in read_log(covariates=)."
            )
        for setting in settings:
            moved = sample.cases._replace(
                people=changed_people(people, spec.names, later.spec, setting)
            )
            new = [
                name
                for name in setting
                if name not in spec.names or name not in ("discount", "temperature")
            ]
            after = (
                _side(analysis, later, request, sample._replace(cases=moved), new)
                if changes
                else before
            )
            table, beyond = (
                _table(request, sample, before, after),
                _beyond_the_log(before, after, default_rows),
            )
            table = _without_answer(table, ("", "_mle", "_lower", "_upper")) if beyond else table
            parts.append(
                table.assign(
                    note=" ".join(
                        filter(None, dict.fromkeys([beyond, *doubts, *before.notes, *after.notes]))
                    )
                )
            )
        if swept is None:
            return parts[0]
        table = pd.concat(parts, keys=swept)
        order = [
            swept.nlevels,
            *range(swept.nlevels),
            *range(swept.nlevels + 1, table.index.nlevels),
        ]
        place = parts[0].index.get_level_values(0).factorize()[0]
        return table.reorder_levels(order).iloc[
            np.argsort(np.tile(place, len(parts)), kind="stable")
        ]

    remarks = [_ASSUMED["model"]]
    if assume == "model" or not spec.draws:
        sample = stored or _sample(analysis, [analysis.draws] if spec.draws else [])
        table = answered(sample)
    else:
        wider, remarks = analysis.wider, [_ASSUMED[None]]
        table = answered(_sample(analysis, wider.draws))
        remarks += [x.message for own in wider.draws for x in own.checks if not x.passed]
        if stored is not None:
            table = _hull(answered(stored), table)
        if wider.noiseless:
            table, remarks = _without_answer(table, ("", "_lower", "_upper")), [_NOISELESS]
    notes = [" ".join([note, *dict.fromkeys(remarks)]).strip() for note in table["note"]]
    return WhatIf(table.assign(note=notes), in_words(changes), window.over, spec.delta)


def _hull(table: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    lower, upper = ([side + end for side in _SIDES] for end in ("_lower", "_upper"))
    table[lower], table[upper] = (
        np.fmin(table[lower], other[lower]),
        np.fmax(table[upper], other[upper]),
    )
    return table
