"""Which model to fit, and fitting it."""

from dataclasses import dataclass, field, replace
from typing import Any

from bayes_irl._util.arguments import flag, number
from bayes_irl._util.errors import InputError
from bayes_irl.data.counts import count_starts
from bayes_irl.dynamics.dirichlet.policy import dirichlet_policy
from bayes_irl.dynamics.evidence import Evidence, gather, with_rules
from bayes_irl.dynamics.joint import Fitted
from bayes_irl.dynamics.known import MDP, arrays_of, check_stages
from bayes_irl.dynamics.program.fit import fit_program
from bayes_irl.dynamics.program.program import Program
from bayes_irl.dynamics.rules.dynamics import Dynamics
from bayes_irl.dynamics.rules.factor_tables import described
from bayes_irl.dynamics.rules.factored import factored_transitions
from bayes_irl.dynamics.transitions import (
    dirichlet_transitions,
    known_transitions,
)
from bayes_irl.uncertainty.rows import DirichletRows, Recorded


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
                number(value, name, least=1e-100, most=1e100)
        if not isinstance(self.support, str | None):
            raise InputError('support must be a formula, such as "next_state >= state".')
        object.__setattr__(
            self, "dynamics_by_stage", flag(self.dynamics_by_stage, "dynamics_by_stage")
        )
        if self.policy_by_stage is not None:
            object.__setattr__(
                self, "policy_by_stage", flag(self.policy_by_stage, "policy_by_stage")
            )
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


def defaults_of(model: Any) -> DirichletModel:
    """The settings for the parts that the default model supplies."""
    return model if isinstance(model, DirichletModel) else DirichletModel()


def dynamics_of(model: Any) -> Dynamics | MDP | Program | None:
    """What the user has given for the transitions; None where they are the default rows."""
    return model.dynamics if isinstance(model, DirichletModel) else model


def evidence_for(
    model: Any, expert: Any, behavior: Any, legal: Any, horizon: int | None
) -> Evidence:
    """The logs, over their own states or over all that the model has."""
    given = dynamics_of(model)
    known = given if isinstance(given, MDP) else None
    found = gather(expert, behavior, legal=legal, support=defaults_of(model).support, known=known)
    return with_rules(found, given, legal, horizon) if isinstance(given, Dynamics) else found


def dynamics_stages(model: Any, horizon: int | None) -> int | None:
    """How many stages have dynamics of their own; None if they share them."""
    settings, given = defaults_of(model), dynamics_of(model)
    if horizon is None and (settings.dynamics_by_stage or settings.policy_by_stage):
        raise InputError("dynamics_by_stage and policy_by_stage count stages, so give horizon=.")
    if isinstance(given, MDP):
        check_stages(given, horizon)
        return horizon if arrays_of(given).by_stage else None
    return horizon if settings.dynamics_by_stage else None


def fit_model(
    model: Any,
    evidence: Evidence,
    *,
    horizon: int | None,
    draws: int,
    seed: int,
    progress: bool | None = False,
) -> Fitted:
    settings, given = defaults_of(model), dynamics_of(model)
    stages = dynamics_stages(model, horizon)
    by_stage = False if evidence.layered else settings.policy_by_stage
    policy = dirichlet_policy(evidence, horizon, settings.policy_concentration, by_stage)
    if isinstance(given, MDP):
        return Fitted(known_transitions(given, evidence.space), policy, Recorded(given.start[None]))
    start = DirichletRows(count_starts(evidence.expert))
    if isinstance(given, Dynamics):
        fitted = Fitted(factored_transitions(evidence.pooled, evidence), policy, start)
        return described(fitted, evidence, draws, seed)
    transitions = dirichlet_transitions(evidence.pooled, evidence, settings.concentration, stages)
    fitted = Fitted(transitions, policy, start)
    if given is None:
        return fitted
    fitted = fit_program(
        given, evidence, fitted, horizon=horizon, draws=draws, seed=seed, progress=progress
    )
    if fitted.policy is not policy and replace(settings, dynamics=None) != DirichletModel():
        raise InputError(
            f"The {given} records the policy itself, so policy_by_stage and policy_concentration "
            "would go unused. Pass the program alone as model=."
        )
    return fitted
