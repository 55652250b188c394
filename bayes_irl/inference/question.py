"""What `infer` was asked, after checking, and the model of the dynamics that goes with it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.arviz_data import check_draws
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.labels import unite
from bayes_irl.data.log import Log, concatenate
from bayes_irl.dynamics.evidence import Evidence
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.model import check_model, evidence_for, fit_model
from bayes_irl.inference.priors import ParameterPrior, read_prior
from bayes_irl.rewards.problem import check_length
from bayes_irl.uncertainty.rows import Recorded

_LEAST_MODELS = 200  # draws of a user's program, of which the mean is taken


@dataclass(frozen=True, eq=False, kw_only=True)
class Question:
    """`expert` holds all the groups' episodes. `group` and `groups` are None unless some vary."""

    expert: Log
    group: Int[np.ndarray, " episode"] | None
    groups: pd.Index | None
    behavior: Log | None
    legal: Any
    model: Any
    reward: Any
    names: tuple[str, ...]
    priors: tuple[ParameterPrior | None, ...]
    vary: tuple[str, ...]
    horizon: int | None
    discount: float | str
    temperature: float | str
    delta: float
    draws: int
    seed: int

    @property
    def group_count(self) -> int:
        return 1 if self.groups is None else len(self.groups)

    def temperature_at(self, theta: Float[np.ndarray, " parameter"]) -> float:
        named = self.temperature
        return float(theta[self.names.index(named)] if isinstance(named, str) else named)


class Fit(NamedTuple):
    """What predictions need of an answer. `mode` is the best fit, and `policy` is its policy."""

    mode: Float[np.ndarray, "group parameter"]
    draws: Float[np.ndarray, "draw group parameter"]
    edges: Float[np.ndarray, "edge group parameter"]  # the fits at the parameters' bounds
    policy: Float[np.ndarray, "group #stage state action"]  # 0 where no decision is made
    states: pd.Index
    actions: pd.Index
    unsure: tuple[str, ...]  # the parameters that are not identified, or have only a bound
    doubts: tuple[str, ...]  # sentences about a sampler or a fit that failed


class Environment(NamedTuple):
    """The logs over the model's states, and the posterior over the dynamics."""

    evidence: Evidence
    fitted: Fitted


def evidence_of(question: Question) -> Evidence:
    logs = question.expert, question.behavior
    return evidence_for(question.model, *logs, question.legal, question.horizon)


def fit_dynamics(
    question: Question, evidence: Evidence, progress: bool | None = False
) -> Environment:
    fitted = fit_model(
        question.model,
        evidence,
        horizon=question.horizon,
        draws=check_draws(max(question.draws // 2, _LEAST_MODELS)),
        seed=question.seed,
        progress=progress,
    )
    no_policy = Recorded(np.zeros((1, 1, 1)))  # the parameters give it, so it need not be drawn
    return Environment(evidence, replace(fitted, policy=no_policy))


def is_known(fitted: Fitted) -> bool:
    """Whether the dynamics are the same in every draw."""
    first, second = (fitted.draw(0, index).probabilities for index in (0, _LEAST_MODELS - 1))
    return np.array_equal(first, second)


def ask(expert: Any, reward: Any, parameters: Any, vary: Any, **options: Any) -> Question:
    names, priors = _parameters(parameters)
    vary = _varying(vary, names, expert)
    if not (isinstance(reward, str) or callable(reward)):
        raise InputError(
            f"reward must be one formula or one JAX function, not {type(reward).__name__}."
        )
    discount, temperature = options.pop("discount"), options.pop("temperature")
    horizon, fixed = check_length(
        options.pop("horizon"), 0.5 if isinstance(discount, str) else discount
    )
    if isinstance(discount, str) and discount == temperature:
        raise InputError(f"discount and temperature both name {discount!r}. Give each its own.")
    for what, name, high in (("temperature", temperature, np.inf), ("discount", discount, 1.0)):
        if isinstance(name, str):
            _check_named(what, name, high, dict(zip(names, priors, strict=True)))
    if not isinstance(temperature, str):
        temperature = number(temperature, "temperature", strict=True)
    log, group, groups = _joined(expert)
    draws = whole_number(options.pop("draws"), "draws", least=0)
    return Question(
        expert=log,
        group=group if vary else None,
        groups=groups if vary else None,
        model=check_model(options.pop("model")),
        reward=reward,
        names=names,
        priors=priors,
        vary=vary,
        horizon=horizon,
        discount=discount if isinstance(discount, str) else fixed,
        temperature=temperature,
        delta=number(options.pop("delta"), "delta", most=0.5, strict=True),
        draws=draws and check_draws(draws),
        seed=whole_number(options.pop("seed"), "seed", least=0),
        **options,
    )


def check_name(name: Any) -> str:
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(
            f"{name!r} cannot name a parameter. Use letters, digits and _, with a letter first."
        )
    if name in ("chain", "draw", "group"):
        raise InputError(f"{name!r} names an axis of the draws. Rename the parameter.")
    return name


def _listed(names: Any, argument: str) -> tuple[str, ...]:
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise InputError(f'{argument} must list names, as in ["theta", "rc"], not {names!r}.')
    found = tuple(map(check_name, [names] if isinstance(names, str) else names))
    for name in (name for at, name in enumerate(found) if name in found[:at]):
        raise InputError(f"{argument} lists {name!r} twice. Remove one.")
    return found


def _parameters(parameters: Any) -> tuple[tuple[str, ...], tuple[ParameterPrior | None, ...]]:
    names = _listed(parameters, "parameters")
    if not names:
        raise InputError("parameters is empty. Name one, or judge a fixed reward with screen.")
    given = parameters if isinstance(parameters, Mapping) else dict.fromkeys(names)
    return names, tuple(
        None if given[name] is None or _blank(given[name]) else read_prior(given[name], name)
        for name in names
    )


def _blank(prior: Any) -> bool:
    return isinstance(prior, str) and not prior.strip()


def _check_named(
    what: str, name: str, high: float, priors: dict[str, ParameterPrior | None]
) -> None:
    if name not in priors:
        raise InputError(
            f"{what}={name!r} is neither a number nor in parameters=. {suggest(name, priors)}"
        )
    if (prior := priors[name]) is not None and (prior.low < 0 or prior.high > high):
        example = "be positive, as LogNormal(0, 1) is" if high > 1 else "lie between 0 and 1"
        raise InputError(f"The prior of {name!r}, the {what}, must {example}.")


def _varying(vary: Any, names: tuple[str, ...], expert: Any) -> tuple[str, ...]:
    found = () if vary is None else _listed(vary, "vary")
    for name in found:
        if name not in names:
            raise InputError(f"vary lists {name!r}, which is no parameter. {suggest(name, names)}")
        for clash in {f"{name}_sd", f"{name}_group"}.intersection(names):
            raise InputError(f"{clash!r} is taken by the draws of {name}. Rename the parameter.")
    if found and not (isinstance(expert, Mapping) and len(expert) > 1):
        raise InputError("vary needs the logs of two groups or more. See read_logs(..., by=).")
    return tuple(name for name in names if name in found)


def _joined(expert: Any) -> tuple[Log, np.ndarray | None, pd.Index | None]:
    """One log of all the groups, each episode's group, and the groups' labels."""
    logs = list(expert.values()) if isinstance(expert, Mapping) and expert else [expert]
    for log in logs:
        if not isinstance(log, Log):
            raise InputError(
                f"expert must be a log or a dictionary of logs, and holds a {type(log).__name__}. "
                "See read_log and read_logs."
            )
    if not isinstance(expert, Mapping):
        return expert, None, None
    episodes = [f"{key}: {label}" for key, log in expert.items() for label in log.episodes.tolist()]
    joined = replace(
        reduce(concatenate, unite(*logs)),
        episodes=pd.Index(episodes, name="episode"),
        source=logs[0].source + f" and {len(logs) - 1:,} more" * (len(logs) > 1),
        notes=tuple(dict.fromkeys(note for log in logs for note in log.notes)),
    )
    group = np.repeat(np.arange(len(logs)), [len(log.episodes) for log in logs])
    return joined, group, pd.Index(list(expert), name="group", tupleize_cols=False)
