"""What `infer` was asked, after checking."""

import keyword
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from bayes_irl._util.arguments import number, whole_number
from bayes_irl._util.errors import InputError, suggest
from bayes_irl.choice.priors import Prior, read_prior
from bayes_irl.data.labels import join
from bayes_irl.data.log import Log
from bayes_irl.dynamics.model import check_model
from bayes_irl.uncertainty.intervals import check_tail
from bayes_irl.uncertainty.options import Options

_MOST_TYPES = 20
_AXES = ("chain", "draw", "group")


@dataclass(frozen=True, eq=False, kw_only=True)
class Specification(Options):
    """`expert` holds all the groups' episodes. `group` and `groups` are None unless they vary."""

    expert: Log
    group: Int[np.ndarray, " episode"] | None = None
    groups: pd.Index | None = None
    behavior: Log | None
    legal: Any
    model: Any
    reward: Any
    names: tuple[str, ...]
    priors: tuple[Prior | None, ...]
    temperature: float | str
    vary: tuple[str, ...] = ()
    types: int = 1
    shares: tuple[str, ...] = ()

    def checked(self) -> dict[str, Any]:
        named, draws = isinstance(self.discount, str), whole_number(self.draws, "draws", least=0)
        plain = Options(
            horizon=self.horizon,
            discount=0.5 if named else self.discount,
            delta=self.delta,
            draws=draws or 1,
            seed=self.seed,
        )
        if draws:
            check_tail(plain.draws, plain.delta)
        discount = self.discount if named else plain.discount
        return vars(plain) | {"discount": discount, "draws": draws and plain.draws}

    @property
    def normal(self) -> bool:
        """Whether some parameters are normal over people."""
        return bool(self.vary) and self.types == 1

    @property
    def varying(self) -> tuple[int, ...]:
        return tuple(map(self.names.index, self.vary))


def specify(
    expert: Any,
    reward: Any,
    parameters: Any,
    *,
    vary: Any = None,
    types: Any = None,
    shares: Any = None,
    **options: Any,
) -> Specification:
    names, priors = _parameters(parameters)
    if not (isinstance(reward, str) or callable(reward)):
        raise InputError(
            f"reward must be one formula or one JAX function, not {type(reward).__name__}."
        )
    for name in filter(keyword.iskeyword, names if isinstance(reward, str) else ()):
        if re.search(rf"\b{name}\b", reward) and f"`{name}`" not in reward:
            raise InputError(f"{name!r} is a word of Python. Rename it, or write it as `{name}`.")
    discount, temperature = options["discount"], options["temperature"]
    if isinstance(discount, str) and discount == temperature:
        raise InputError(f"discount and temperature both name {discount!r}. Give each its own.")
    for what, name, high in (("temperature", temperature, np.inf), ("discount", discount, 1.0)):
        if isinstance(name, str):
            _check_named(what, name, high, dict(zip(names, priors, strict=True)))
    if not isinstance(temperature, str):
        options["temperature"] = number(temperature, "temperature", strict=True)
    log, group = joined(expert)
    if options["horizon"] is None and discount is None and len(log.states) == 1:
        options["discount"] = 0.0  # with one state there is nothing to look ahead to
    count = 1 if types is None else whole_number(types, "types", most=_MOST_TYPES)
    if vary is None and count > 1:
        vary = [name for name in names if name not in (discount, temperature)]
    vary, shares = _varying(vary, names, count), _shares(shares, count)
    vary = () if types is not None and count == 1 else vary
    if group is not None and vary and count == 1:
        if len(expert) < 2:
            raise InputError("vary needs the logs of two groups or more. See read_logs(..., by=).")
        labels = pd.Index(list(expert), name="group", tupleize_cols=False)
        options |= {"group": group, "groups": labels}
    return Specification(
        **options | {"model": check_model(options["model"])},
        expert=log,
        reward=reward,
        names=names,
        priors=priors,
        vary=vary,
        types=count,
        shares=shares,
    )


def check_name(name: Any) -> str:
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(
            f"{name!r} cannot name a parameter. Use letters, digits and _, with a letter first."
        )
    if name in _AXES:
        raise InputError(f"{name!r} names an axis of the draws. Rename the parameter.")
    return name


def _listed(names: Any, argument: str) -> tuple[str, ...]:
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise InputError(f'{argument} must list names, as in ["theta", "rc"], not {names!r}.')
    found = pd.Index([*map(check_name, [names] if isinstance(names, str) else names)])
    if found.has_duplicates:
        raise InputError(f"{argument} lists {found[found.duplicated()][0]!r} twice. Remove one.")
    return tuple(found)


def _parameters(parameters: Any) -> tuple[tuple[str, ...], tuple[Prior | None, ...]]:
    names = _listed(parameters, "parameters")
    if not names:
        raise InputError("parameters is empty. Name one, or judge a fixed reward with screen.")
    given = parameters if isinstance(parameters, Mapping) else dict.fromkeys(names)
    return names, tuple(None if _blank(given[x]) else read_prior(given[x], x) for x in names)


def _blank(prior: Any) -> bool:
    return prior is None or (isinstance(prior, str) and not prior.strip())


def _check_named(what: str, name: str, high: float, priors: dict[str, Prior | None]) -> None:
    if name not in priors:
        raise InputError(
            f"{what}={name!r} is neither a number nor in parameters=. {suggest(name, priors)}"
        )
    prior = priors[name]
    if prior is not None and (prior.table.low[0] < 0 or prior.table.high[0] > high):
        example = "be positive, as LogNormal(0, 1) is" if high > 1 else "lie between 0 and 1"
        raise InputError(f"The prior of {name!r}, the {what}, must {example}.")


def _varying(vary: Any, names: tuple[str, ...], types: int) -> tuple[str, ...]:
    if isinstance(vary, Mapping):
        raise InputError("vary must list names. Give their priors in parameters=.")
    found = () if vary is None else _listed(vary, "vary")
    if types > 1 and not found:
        raise InputError("The types must differ in something. Name a parameter in vary=.")
    for name in found:
        if name not in names:
            raise InputError(f"vary lists {name!r}, which is no parameter. {suggest(name, names)}")
        taken = {f"{name}_type", "share", "type"} if types > 1 else {f"{name}_sd", f"{name}_group"}
        if clashes := taken.intersection(names):
            raise InputError(f"{min(clashes)!r} is taken by the draws. Rename the parameter.")
    return tuple(name for name in names if name in found)


def _shares(shares: Any, types: int) -> tuple[str, ...]:
    if shares is None:
        return ()
    found = [shares] if isinstance(shares, str) else shares
    if not isinstance(found, list | tuple) or not all(isinstance(text, str) for text in found):
        raise InputError(f'shares must list formulas, as in ["school >= 10"], not {shares!r}.')
    if found and types == 1:
        raise InputError("shares says who is of which type, so give types=2 or more.")
    return tuple(found)


def joined(expert: Any) -> tuple[Log, np.ndarray | None]:
    """One log of all the groups, and each episode's group."""
    several = isinstance(expert, Mapping) and bool(expert)
    for log in expert.values() if several else [expert]:
        if not isinstance(log, Log):
            raise InputError(
                f"expert must be a log or a dictionary of logs, and holds a {type(log).__name__}. "
                "See read_log and read_logs."
            )
    return join(expert) if several else (expert, None)
