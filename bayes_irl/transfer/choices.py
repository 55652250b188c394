"""IRL algorithms as choice functions: each picks one feasible reward, with values in [0, 1].

MaxEnt and Linear do not keep to the feasible set by themselves. Their answer is moved to the
nearest member, then shifted and scaled, which changes no optimal policy.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from bayes_irl.transfer.cone import Cone, Weights, stretched

_ITERATIONS = 100
_TEMPERATURE = 0.01  # against rewards in [0, 1]; only their ratio matters
_MATCHED = 1e-9


def max_gap(cone: Cone) -> Weights:
    """Maximise the smallest gap (Ramponi et al. 2021, Appendix E.1)."""
    return cone.widest().clip(0, 1)


def max_entropy(cone: Cone) -> Weights:
    """Maximise the likelihood of the expert under a soft-optimal policy (Ziebart et al. 2010)."""

    def surprise(weights: Weights) -> tuple[float, Weights]:
        soft = cone.model.solve(cone.reward(weights), temperature=_TEMPERATURE)
        occupancy = cone.occupancy_of(softmax(soft.action_values / _TEMPERATURE, axis=1))
        return soft.values.mean() - weights @ cone.occupancy, occupancy - cone.occupancy

    fitted = minimize(
        surprise,
        np.full(cone.size, 0.5),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, 1)] * cone.size,
        options={"maxiter": _ITERATIONS, "ftol": 1e-6},
    )
    return _made_feasible(cone, fitted.x)


def linear(cone: Cone) -> Weights:
    """Abbeel and Ng's (2004) projection method, until no policy beats the expert."""
    mixture = cone.occupancy_of(np.full(cone.model.shape, 1 / cone.model.shape[1]))
    for _ in range(_ITERATIONS):
        weights = cone.occupancy - mixture
        if weights @ weights <= _MATCHED**2:
            return np.zeros(cone.size)
        rival = cone.occupancy_of(cone.model.greedy(cone.reward(weights)))
        if weights @ (rival - cone.occupancy) <= _MATCHED * np.linalg.norm(weights):
            break
        towards = rival - mixture
        mixture = mixture + towards * (towards @ weights) / (towards @ towards)
    return _made_feasible(cone, weights)


def _made_feasible(cone: Cone, weights: Weights) -> Weights:
    return stretched(cone.nearest(cone.reward(weights)), abs(weights).max())


CRITERIA = {"max-gap": max_gap, "max-ent": max_entropy, "linear": linear}
NAMES = (*CRITERIA, "random")
