"""One protocol for the models of the dynamics, so that no caller asks which kind it has.

`check_model` checks what the user passed as `model=`, and `model_of` gives its `Model`:

    settings            the `DirichletModel` for the parts that the defaults supply
    default_rows        whether the transitions are the default Dirichlet rows
    knows_states        whether it says how states that the logs never show are reached
    exact               whether nothing of it is learned from the logs
    cheap_to_refit      whether it can be fitted many times over
    without_dynamics    the same settings, with the default rows
    stages(horizon)     how many stages have dynamics of their own

`evidence_for` gathers the logs for a model, and `fit_model` gives a `Fitted`, with its mean, its
draws, its checks, and its `transitions` (visits, folds). `stored_model` and `restored_model` are
its form in a file.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import xarray as xr

from bayes_irl._util.arguments import flag, number
from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import count_starts
from bayes_irl.data.log import Log, check_origin
from bayes_irl.dynamics.dirichlet.policy import DirichletPolicy, dirichlet_policy
from bayes_irl.dynamics.evidence import Evidence, gather, with_rules
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.known import MDP, arrays_of, check_stages, from_cells
from bayes_irl.dynamics.program.fit import fit_program
from bayes_irl.dynamics.program.program import Program
from bayes_irl.dynamics.rules.dynamics import Dynamics
from bayes_irl.dynamics.rules.fit import fit_rules
from bayes_irl.dynamics.transitions import dirichlet_transitions, known_transitions
from bayes_irl.uncertainty.rows import DirichletRows, Recorded

StoredModel = tuple[dict[str, Any], xr.Dataset]
"""Values that JSON holds, and arrays."""

_CELLS = ("row", "next_state", "terminated", "probability")


@dataclass(frozen=True, repr=False)
class DirichletModel:
    """Dirichlet rows for the transitions and for the expert's policy.

    Args:
        concentration: The prior count of each transition. None learns it from the log.
        policy_concentration: The same for the expert's policy.
        support: A formula that is true for the outcomes that a pair may have.
        dynamics_by_stage: Whether each stage has transitions of its own.
        policy_by_stage: Whether the expert minds the stage. None lets the log decide.
        dynamics: A `Dynamics`, a known `MDP` or a NumPyro program, in place of the rows for the
            transitions. Use it to give the policy's settings beside one of those.
    """

    concentration: float | None = None
    policy_concentration: float | None = None
    support: str | None = None
    dynamics_by_stage: bool = False
    policy_by_stage: bool | None = None
    dynamics: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("concentration", "policy_concentration"):
            if (value := getattr(self, name)) is not None:
                checked = number(value, name, least=1e-100, most=1e100)
                object.__setattr__(self, name, value if isinstance(value, int) else checked)
        if not isinstance(self.support, str | None):
            raise InputError('support must be a formula, such as "next_state >= state".')
        staged = {"dynamics_by_stage": self.dynamics_by_stage}
        if self.policy_by_stage is not None:
            staged["policy_by_stage"] = self.policy_by_stage
        for name, given in staged.items():
            object.__setattr__(self, name, flag(given, name))
        if self.dynamics is not None:
            object.__setattr__(self, "dynamics", check_model(self.dynamics))
            own = self.concentration or self.support or self.dynamics_by_stage
            if own or isinstance(self.dynamics, DirichletModel):
                raise InputError(
                    "dynamics takes a Dynamics, an MDP or a program, in place of the rows that "
                    "concentration, support and dynamics_by_stage describe. Leave those out."
                )

    def __repr__(self) -> str:
        given = {k: v for k, v in vars(self).items() if v is not None}
        if not self.dynamics_by_stage:
            del given["dynamics_by_stage"]
        return f"DirichletModel({', '.join(f'{k}={v!r}' for k, v in given.items())})"


def check_model(model: Any) -> Any:
    if model is None:
        return DirichletModel()
    if isinstance(model, DirichletModel | Dynamics | MDP | Program):
        return model
    if model is DirichletModel or model is Dynamics:
        raise InputError(f"model needs an instance: write {model.__name__}(), with the brackets.")
    if callable(model):
        return Program(model)
    raise InputError(
        "model must be a DirichletModel, a Dynamics, an MDP or a NumPyro program, not "
        f"{type(model).__name__}."
    )


class _Sampling(NamedTuple):
    horizon: int | None
    draws: int
    seed: int
    progress: bool | None


@dataclass(frozen=True, eq=False)
class Model:
    """The default rows. Each other kind is a subclass, with the user's object as `dynamics`."""

    settings: DirichletModel
    dynamics: Any = None

    default_rows: ClassVar[bool] = True
    knows_states: ClassVar[bool] = False
    exact: ClassVar[bool] = False
    cheap_to_refit: ClassVar[bool] = True

    @property
    def without_dynamics(self) -> DirichletModel:
        return replace(self.settings, dynamics=None)

    def stages(self, horizon: int | None) -> int | None:
        """How many stages have dynamics of their own; None if they share them."""
        settings = self.settings
        if horizon is None and (settings.dynamics_by_stage or settings.policy_by_stage):
            raise InputError(
                "dynamics_by_stage and policy_by_stage count stages, so give horizon=."
            )
        return horizon if settings.dynamics_by_stage else None

    def evidence(self, expert: Any, behavior: Any, legal: Any, horizon: int | None) -> Evidence:
        return gather(expert, behavior, legal=legal, support=self.settings.support)

    def fit(self, evidence: Evidence, policy: DirichletPolicy | None, how: _Sampling) -> Fitted:
        concentration, stages = self.settings.concentration, self.stages(how.horizon)
        transitions = dirichlet_transitions(evidence.pooled, evidence, concentration, stages)
        return Fitted(transitions, policy, DirichletRows(count_starts(evidence.expert)))

    def stored(self) -> tuple[dict[str, Any] | None, xr.Dataset]:
        """The dynamics alone, without the settings."""
        return None, xr.Dataset()


class _Known(Model):
    default_rows, knows_states, exact = False, True, True

    def stages(self, horizon: int | None) -> int | None:
        super().stages(horizon)
        check_stages(self.dynamics, horizon)
        return horizon if arrays_of(self.dynamics).by_stage else None

    def evidence(self, expert: Any, behavior: Any, legal: Any, horizon: int | None) -> Evidence:
        return gather(expert, behavior, legal=legal, known=self.dynamics)

    def fit(self, evidence: Evidence, policy: DirichletPolicy | None, how: _Sampling) -> Fitted:
        transitions = known_transitions(self.dynamics, evidence.space)
        return Fitted(transitions, policy, Recorded(self.dynamics.start[None]))

    def stored(self) -> StoredModel:
        space, (row, outcome, shape), probability, by_stage = arrays_of(self.dynamics)
        cells = row, space.next_state[outcome], space.terminated[outcome], probability
        arrays = {name: ("cell", array) for name, array in zip(_CELLS, cells, strict=True)}
        plain = {
            "kind": "MDP",
            "shape": list(map(int, shape)),
            "terminal": list(self.dynamics.terminal),
            "by_stage": bool(by_stage),
        }
        return plain, xr.Dataset(arrays | {"start": ("state", self.dynamics.start)})


class _Ruled(Model):
    default_rows, knows_states = False, True

    def evidence(self, expert: Any, behavior: Any, legal: Any, horizon: int | None) -> Evidence:
        return with_rules(gather(expert, behavior, legal=legal), self.dynamics, legal, horizon)

    def fit(self, evidence: Evidence, policy: DirichletPolicy | None, how: _Sampling) -> Fitted:
        start = DirichletRows(count_starts(evidence.expert))
        return fit_rules(evidence, policy, start, how.draws, how.seed)

    def stored(self) -> StoredModel:
        return {"kind": "Dynamics", "arguments": self.dynamics.arguments}, xr.Dataset()


class _Programmed(Model):
    default_rows, cheap_to_refit = False, False

    def fit(self, evidence: Evidence, policy: DirichletPolicy | None, how: _Sampling) -> Fitted:
        default = super().fit(evidence, policy, how)
        fitted = fit_program(self.dynamics, evidence, default, **how._asdict())
        if fitted.policy is not policy and self.without_dynamics != DirichletModel():
            raise InputError(
                f"The {self.dynamics} records the policy itself, so policy_by_stage and "
                "policy_concentration would go unused. Pass the program alone as model=."
            )
        return fitted

    def stored(self) -> StoredModel:
        return {"kind": "Program"}, xr.Dataset()


_KINDS = {type(None): Model, MDP: _Known, Dynamics: _Ruled, Program: _Programmed}


def model_of(model: Any) -> Model:
    """The protocol of whatever `model=` takes."""
    model = check_model(model)
    settings = model if isinstance(model, DirichletModel) else DirichletModel()
    dynamics = model.dynamics if isinstance(model, DirichletModel) else model
    kind = next(own for given, own in _KINDS.items() if isinstance(dynamics, given))
    return kind(settings, dynamics)


def evidence_for(
    model: Any, expert: Any, behavior: Any, legal: Any, horizon: int | None
) -> Evidence:
    """The logs, over their own states or over all that the model has."""
    own = model_of(model)
    if isinstance(expert, Log):  # `gather` refuses anything else
        check_origin(expert, horizon)
    if isinstance(behavior, Log):
        check_origin(behavior, own.stages(horizon))  # only its transitions count
    return own.evidence(expert, behavior, legal, horizon)


def fit_model(
    model: Any,
    evidence: Evidence,
    *,
    horizon: int | None,
    draws: int,
    seed: int,
    progress: bool | None = False,
    policy: bool = True,
) -> Fitted:
    """The posterior. Without `policy`, that part is None in it and in its draws."""
    own, posterior = model_of(model), None
    own.stages(horizon)
    if policy:
        by_stage = False if evidence.layered else own.settings.policy_by_stage
        posterior = dirichlet_policy(evidence, horizon, own.settings.policy_concentration, by_stage)
    return own.fit(evidence, posterior, _Sampling(horizon, draws, seed, progress))


def stored_model(model: Any) -> StoredModel:
    """A model as a file holds it. Of a program that is only its kind: loading runs no code."""
    dynamics, arrays = model_of(model).stored()
    if dynamics is not None and not isinstance(model, DirichletModel):
        return dynamics, arrays
    arguments = vars(model_of(model).settings) | {"dynamics": dynamics}
    return {"kind": "DirichletModel", "arguments": arguments}, arrays


def restored_model(plain: Mapping[str, Any], arrays: Any, *, unsaved: Any = None) -> Any:
    """`stored_model` undone. A model that was or held a program comes back as `unsaved`."""
    if plain["kind"] == "Program":
        return unsaved
    if plain["kind"] == "Dynamics":
        shocks = plain["arguments"].get("shocks", {})
        shocks = {name: _with_truth_values(values) for name, values in shocks.items()}
        return Dynamics(**plain["arguments"] | {"shocks": shocks})
    if plain["kind"] == "MDP":
        row, following, ends, probability = (arrays[name].to_numpy() for name in _CELLS)
        cells = tuple(plain["shape"]), row, following, ends, probability
        start, by_stage = arrays["start"].to_numpy(), plain.get("by_stage", False)
        return from_cells(*cells, start, terminal=plain["terminal"], by_stage=by_stage)
    dynamics = plain["arguments"].get("dynamics")
    if dynamics is None:
        return DirichletModel(**plain["arguments"])
    if "kind" not in dynamics:  # format 1 may hold the bare arguments of a Dynamics
        dynamics = {"kind": "Dynamics", "arguments": dynamics}
    if dynamics["kind"] == "Program":
        return unsaved
    return DirichletModel(**plain["arguments"] | {"dynamics": restored_model(dynamics, arrays)})


def _with_truth_values(shock: list | dict) -> list | dict:
    """JSON turns the keys True and False into text."""
    if isinstance(shock, dict) and shock.keys() <= {"true", "false"}:
        return {key == "true": probability for key, probability in shock.items()}
    return shock
