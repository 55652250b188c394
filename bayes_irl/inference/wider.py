"""The wider model, from which a what-if draws by default.

It allows for what a log cannot tell from the model as written: hidden types, slips, and another
shape of the noise. docs/inference-method.md gives its priors.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from bayes_irl.choice.model import ChoiceModel
from bayes_irl.choice.population import Types
from bayes_irl.choice.priors import join, normal
from bayes_irl.inference.maximum import Estimate, Maximum
from bayes_irl.inference.optimize import Points
from bayes_irl.inference.populations import best_of
from bayes_irl.inference.problem import ChoiceProblem

_FACTOR_SD, _ODDS_SD = 0.5, 0.7
_SLIP, _SLIP_SD, _NO_SLIP = -5.0, 3.0, -40.0  # logits
_SHAPE_SD = 0.3
_NEAR = 3.0  # nats
_LEAST_SLIPS = 5  # decisions


def _typical_log_odds(problem: ChoiceProblem, maximum: Maximum) -> np.ndarray:
    """How far behind the best action the others lie, in the decisions that go to them."""
    probability = maximum.expansion.probability.clip(1e-300)
    behind = np.log(probability.max(axis=0) / probability)
    visits = np.bincount(problem.moment, minlength=probability.shape[1])
    square = np.average(behind**2, weights=visits * probability * (behind > 0) + 1e-300)
    return np.sqrt(square).clip(0.1, 10)


def widened(problem: ChoiceProblem, maximum: Maximum, model: ChoiceModel) -> ChoiceModel:
    """A normal population gets no hidden types, and a factor leaves alone what has two bounds."""
    spec, population, priors = problem.spec, model.population, [model.priors]
    if isinstance(population, Types):
        unbounded = np.isinf(model.priors.high - model.priors.low)
        scaled = [
            at for at, name in enumerate(spec.names) if unbounded[at] and name != spec.discount
        ]
        hidden = 3 if spec.types == 1 else 2
        population = replace(population, hidden=hidden, scaled=tuple(scaled))
        priors += (
            normal(np.zeros(hidden * len(scaled)), _FACTOR_SD),
            normal(np.zeros(hidden), _ODDS_SD),
        )
    priors += normal(_SLIP, _SLIP_SD), normal(0, _SHAPE_SD)
    log_odds = _typical_log_odds(problem, maximum)
    return replace(model, population=population, priors=join(*priors), log_odds=log_odds)


def embedded(points: Points, wider: ChoiceModel) -> Points:
    """The wider model's points at which it is the model as written."""
    found = np.pad(points, ((0, 0), (0, len(wider.priors.low) - points.shape[1])))
    found[:, -2] = _NO_SLIP
    return found


def _noiseless(wide: Estimate, probability: np.ndarray) -> bool:
    """Whether the slips outnumber the departures from the best action that noise explains."""
    panel = wide.surface.model.panel
    visits, legal = (
        panel.counts.sum(axis=0),
        wide.surface.model.situations.legal[:, panel.moment, 0],
    )
    slips = expit(wide.point[-2]) * (visits * (1 - 1 / legal.sum(axis=0))).sum()
    departures = (visits * (1 - probability.max(axis=0))).sum()
    return bool(slips > max(departures - slips, _LEAST_SLIPS))


def wider_modes(
    problem: ChoiceProblem, maximum: Maximum, mode: Estimate, progress: bool | None
) -> list[Estimate]:
    """The wider model's mode, and that without hidden types if it fits nearly as well.

    They are found from the written model's `mode`. There are none for an expert with no noise.
    """
    model, size = widened(problem, maximum, mode.surface.model), len(mode.point)
    extra, start = len(model.priors.low) - size, embedded(mode.point[None], model)
    copies = len(model.first_guesses) // len(mode.surface.guesses)
    surface = mode.surface._replace(
        model=model,
        guesses=np.repeat(mode.surface.guesses, copies, axis=0),
        prior_weight=np.append(mode.surface.prior_weight, np.ones(extra)),
    )
    sd = 1 / model.priors.precision_root(start[0])[size:]
    root = block_diag(mode.root, np.diag(3 / sd))
    start[:, -2] = _SLIP
    alike = np.append(mode.free, np.arange(extra) >= extra - 2)
    narrow = best_of(surface, start, root, alike, 1e-3, 1, progress)

    starts = np.repeat(start, 4 if extra > 2 else 2, axis=0)
    starts[:, size:] = np.random.default_rng(0).normal(size=(len(starts), extra)) * sd / 2
    starts[:, -2], starts[:, -1] = np.resize([_SLIP, _SLIP / 2], len(starts)), 0
    wide = best_of(surface, starts, root, np.ones_like(alike), 3e-3, 1, progress)

    pooled = wide.surface.evaluate(np.array([wide.point, narrow.point]))
    if _noiseless(wide, pooled.probability[0]):
        return []
    gain = (pooled.log_likelihood[0] - pooled.log_likelihood[1]) @ model.panel.weight
    return [wide, narrow] if gain < _NEAR else [wide]
