"""A fit's data, settings and assumptions, in words."""

from importlib.metadata import version
from typing import Any

from bayes_irl.choice.situations import OFFERED
from bayes_irl.inference.analysis import Analysis
from bayes_irl.inference.specification import Specification


def _clustering(analysis: Analysis) -> str:
    units, clusters = analysis.problem.units, analysis.problem.log.clusters
    blocks = len(analysis.clusters.leverage)
    if units.kind == "stretch":
        return "stretches of time"
    if blocks < len(units.labels):
        return f"{blocks:,} blocks of neighbouring episodes"
    if units.kind == "cluster" and clusters is not None and None not in clusters.names:
        return " and ".join(map(str, clusters.names))
    return units.kind


def _conditions(spec: Specification) -> str:
    given: dict[str, Any] = {"horizon": spec.horizon}
    if spec.horizon is None or spec.discount != 1:
        given["discount"] = spec.discount
    given |= {"temperature": spec.temperature, "delta": spec.delta}
    return ", ".join(
        f"{name} {value if isinstance(value, str) else format(value, 'g')}"
        for name, value in given.items()
        if value is not None
    )


def _priors(analysis: Analysis) -> dict[str, str]:
    spec = analysis.spec
    found = {name: x.text for name, x in zip(spec.names, analysis.maximum.priors, strict=True)}
    scales = 1 / analysis.estimate.surface.model.priors.slopes[len(found) :, 0]
    if spec.normal:
        found |= {f"{x}_sd": f"HalfNormal({scales[at]:.3g})" for at, x in enumerate(spec.vary)}
    if spec.types > 1:
        found["the types' log-odds"] = f"Normal(0, {scales[-1]:.3g})"
    return found


def about(analysis: Analysis) -> dict[str, Any]:
    """The data and the settings, as text."""
    spec, used = analysis.spec, len(analysis.problem.decisions)
    of_all = "" if used == len(spec.expert) else f" of the log's {len(spec.expert):,}"
    named = getattr(spec.reward, "__name__", "a function")
    found: dict[str, Any] = {
        "reward": spec.reward if isinstance(spec.reward, str) else named,
        "expert": repr(spec.expert).splitlines()[0],
        "decisions": f"{used:,}{of_all} decisions",
        "behavior": spec.behavior is not None and repr(spec.behavior).splitlines()[0],
        "conditions": _conditions(spec),
        "priors": _priors(analysis),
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


def assumptions(analysis: Analysis) -> tuple[str, ...]:
    """Those of the model that was fitted, in words."""
    spec, problem = analysis.spec, analysis.problem
    varying = ", ".join(spec.vary)
    found = [
        "The expert is soft-optimal (logit) for a reward of this form: each choice carries its own "
        "random shock.",
        "The state and the covariates hold all that the expert minds.",
    ]
    if problem.agent.outlook is None:
        found.append("The expert does not look ahead: each choice is for its own reward.")
    else:
        found.append("The expert plans ahead, and knows the true dynamics.")
        if fresh := [name for name in problem.seen.fresh.columns if name != OFFERED]:
            found.append(f"It expects a fresh draw of {', '.join(fresh)} at each decision.")
    if spec.types > 1:
        found.append(f"Each person stays one of {spec.types} types, which differ in {varying}.")
    elif spec.normal:
        found.append(
            f"Each {problem.people.kind} keeps its own {varying}, drawn independently from a "
            "normal distribution (on a log or logit scale, if its prior is bounded)."
        )
    else:
        found.append("One set of parameters describes everybody, at all times.")
    found.append(
        f"Decisions are clustered by {_clustering(analysis)}: those of different clusters are "
        "independent."
    )
    if problem.log.weight is not None:
        found.append("The survey weights make the log stand for the population.")
    return tuple(found)
