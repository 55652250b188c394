"""The arguments of `read_log`, checked, and the table that they point to."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayes_irl._util.errors import InputError, suggest
from bayes_irl.data.formula import Formula
from bayes_irl.data.labels import check_plain, declared_labels, levels, plain
from bayes_irl.data.read.cells import Table, no_column
from bayes_irl.data.read.tables import FILE, check_decimal, is_table, read_table, refuse_encoding
from bayes_irl.data.read.trajectories import read_trajectories

_HOW_EPISODES_END = (
    "Say how episodes end, with terminated=. True: each episode's last row ends the process, and "
    "nothing is earned afterwards (a game over, a discharge). False: the log just stops while the "
    "process goes on. Or give a column or a formula that marks the rows that end it."
)
_ROLES = (
    "episode", "state", "action", "step", "next_state", "by", "cluster", "covariates",
    "alternative", "weight",
)  # fmt: skip
TIMES = re.compile(
    r"(^|_)(t|(time)?step|time(stamp)?|date(time)?|period|trial|round|turn|stage|wave|visit|frame"
    r"|year|quarter|month|week|day)(_?(no|nr|num|number|index|idx|id))?$"
)
"""The headings of columns that may show the order of the rows."""


def listed(values: Any) -> Any:
    """None, one value or several, as a collection that can be read again."""
    if isinstance(values, Iterator):
        return list(values)
    many = np.iterable(values) and not isinstance(values, str | bytes)
    return values if many else [] if values is None else [values]


def column_names(value: Any, argument: str, *, required: bool = False) -> list[str]:
    """One column's name or several, as a list."""
    names = [name.item() if isinstance(name, np.generic) else name for name in listed(value)]
    are_names = all(isinstance(name, str | int) for name in names)
    if (required and not names) or not are_names or isinstance(value, Mapping):
        raise InputError(f"{argument}= must name a column or list several, not {value!r}.")
    if len(set(names)) < len(names):
        raise InputError(f"{argument}= names a column twice: {names}.")
    return names


@dataclass(frozen=True, kw_only=True)
class Request:
    """Which columns hold what. A role that is not given has no columns.

    In a long table `action` holds the alternatives, and `chosen` marks the chosen rows.
    `order_unstated` says that `step` was left out, which is not the same as `step=[]`.
    """

    episode: list[str]
    state: list[str]
    action: list[str]
    step: list[str]
    next_state: list[str]
    by: list[str]
    cluster: list[str]
    chosen: list[str]
    covariates: list[str]
    weight: list[str]
    origin: Any
    order_unstated: bool
    terminated: Any
    where: str | None
    states: Any  # as given, until `open_source` makes each an index of labels, or None
    actions: Any
    bins: Mapping[str, Any]
    missing: Any
    decimal: str | None
    endings: Any
    encoding: str | None

    def missing_in(self, *names: str) -> Collection:
        """The codes for a missing value. General ones spare episodes, steps and groups."""
        if isinstance(self.missing, Mapping):
            return [code for name in names for code in self.missing.get(name, ())]
        spared = (*self.episode, *self.step, *self.by, *self.cluster)
        return [] if names[0] in spared else self.missing

    def declared(self, name: str) -> pd.Index | None:
        """One column of the declared states or actions."""
        for labels in (self.states, self.actions):
            if labels is not None and name in labels.names:
                return levels(labels)[labels.names.index(name)]
        return None


def request_of(arguments: dict[str, Any]) -> Request:
    """From the arguments of `read_logs`, less the source."""
    found: dict[str, Any] = {
        key: list(v) if isinstance(v, Iterator) else v for key, v in arguments.items()
    }
    if found["state"] is None:
        raise InputError("state= must name a column or list several. Give [] if there is none.")
    for role in _ROLES:
        found[role] = column_names(found[role], role, required=role == "action")
    found["chosen"] = []
    if alternative := found.pop("alternative"):
        found["action"], found["chosen"] = alternative, found["action"]
    if isinstance(missing := found["missing"], Mapping):
        found["missing"] = {name: [*listed(codes)] for name, codes in missing.items()}
    else:
        found["missing"] = [*listed(missing)]
    found["bins"] = {} if found["bins"] is None else found["bins"]
    found["endings"], found["origin"] = listed(found["endings"]), plain(found["origin"])
    return Request(**found, order_unstated=arguments["step"] is None)


def open_source(source: Any, request: Request) -> tuple[Table, Request]:
    """The source as a table, and the request in terms of that table."""
    source = list(source) if isinstance(source, Iterator) and not is_table(source) else source
    made = read_trajectories(
        source, request.state, request.action, [*request.episode, "episode"][0]
    )
    if made is not None:
        flags = "terminated" if "terminated" in made.table.header else None
        request = replace(
            request,
            state=made.state,
            action=made.action,
            terminated=flags if request.terminated is None else request.terminated,
        )
    _check(request)
    r = request
    if r.states is not None:
        r = replace(r, states=declared_labels(r.states, r.state, "states"))
    if r.actions is not None:
        r = replace(r, actions=declared_labels(r.actions, r.action, "actions"))
    # Where choices need not follow one another, the default column of episodes may be absent.
    may_stand_alone = r.episode == ["episode"] and (r.chosen or not r.state)
    columns = [
        *([] if may_stand_alone else r.episode),
        *r.state, *r.action, *r.step, *r.next_state, *r.by, *r.cluster,
        *r.chosen, *r.covariates, *r.weight,
    ]  # fmt: skip
    if made is None:
        others = [*r.episode, *_mentioned(r.where), *_mentioned(r.terminated), *_keys(r.missing)]
        labels = {*r.state, *r.action, *r.next_state, *r.chosen}
        identifiers = [n for n in (*r.episode, *r.step, *r.by, *r.cluster) if n not in labels]
        labels.update(identifiers)
        table = read_table(
            source,
            columns,
            optional=others,
            measures=[name for name in (*r.covariates, *r.weight) if name not in labels],
            identifiers=identifiers,
            pairs=list(zip(r.state, r.next_state, strict=False)),
            clues=TIMES if r.order_unstated else None,
            decimal=r.decimal,
            encoding=r.encoding,
        )
    else:
        refuse_encoding(r.encoding, made.table.source)
        table = replace(made.table, decimal=r.decimal)
    for name in [*columns, *_keys(r.missing)]:
        if name not in table.frame:
            raise no_column(table.source, name, table.header)
    if may_stand_alone and "episode" not in table.frame:
        table, r = _one_decision_each(table, r)
    if not isinstance(r.terminated, bool | np.bool_ | str):
        raise InputError(_HOW_EPISODES_END)
    if r.origin not in (None, "first") and not r.step:
        raise InputError('origin= needs the columns episode= and step=, unless it is "first".')
    if table.file is not None and FILE in (*r.by, *r.cluster) and FILE not in r.episode:
        r = replace(r, episode=[FILE, *r.episode])
    return table, r


def _one_decision_each(table: Table, request: Request) -> tuple[Table, Request]:
    """Each decision as an episode of its own. With no state, nothing hangs on how they end."""
    if request.terminated is None and not request.state:
        request = replace(request, terminated=False)
    if not request.chosen:
        return replace(table, frame=table.frame.assign(episode=np.arange(len(table)))), request
    if not request.step:
        raise InputError("A long table needs step=, the column that names each row's decision.")
    return table, replace(request, episode=request.step, step=[])


def _keys(missing: Any) -> list[str]:
    return list(missing) if isinstance(missing, Mapping) else []


def _mentioned(condition: Any) -> list[str]:
    """The columns that a condition may need: it is a column's name or a formula."""
    if not isinstance(condition, str):
        return []
    try:
        return [condition, *sorted(Formula(condition, "").names)]
    except InputError:  # raised again later, unless this is a column's name
        return [condition]


def _check(request: Request) -> None:
    if not isinstance(request.where, str | None):
        raise InputError('where= must be a formula, such as "group == 4".')
    check_plain(request.missing_in(*_keys(request.missing) or [""]), "missing")
    check_decimal(request.decimal)
    single = {"step": request.step, "weight": request.weight}
    if request.chosen:
        single |= {"action": request.chosen, "alternative": request.action}
    for argument, names in single.items():
        if len(names) > 1:
            raise InputError(f"{argument}= must name one column, not {names}.")
    if request.chosen == request.action:
        raise InputError("With alternative=, action= names the column that marks the chosen rows.")
    for name in request.covariates:
        if name in (*request.state, *request.action, *request.chosen):
            raise InputError(f"covariates= names {name!r}, a state or action already. Drop one.")
    if not pd.api.types.is_scalar(request.origin) or isinstance(request.origin, bool):
        raise InputError(f'origin= must be "first" or the step of stage 0, not {request.origin!r}.')
    if not request.state and (request.states is not None or len(request.endings)):
        raise InputError("states= and endings= need a state column. Give state=.")
    if request.next_state and len(request.next_state) != len(request.state):
        raise InputError(f"next_state= must name one column for each of {request.state}.")
    if not isinstance(request.bins, Mapping):
        raise InputError('bins= must map columns to widths or edges, such as {"mileage": 5000}.')
    binnable = [*request.state, *request.action]
    for name in request.bins:
        if name not in binnable and name not in request.next_state:
            raise InputError(f"bins= names {name!r}, no state or action. {suggest(name, binnable)}")
    for name, following in zip(request.state, request.next_state, strict=False):
        if following in request.bins and not np.array_equal(
            request.bins[following], request.bins.get(name, ())
        ):
            raise InputError(f"{following!r} takes the bins of {name!r}. Give bins for that alone.")
