"""Derivatives against central differences, with an action that is not allowed."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayes_irl.data.counts import Entries
from bayes_irl.dynamics.layout import lay_out
from bayes_irl.planning.noise import Logit, NoNoise
from bayes_irl.planning.planner import BEST, OPTIMAL, log_policy, occupancy, plan, policy_return
from bayes_irl.rewards.task import Rewards, Support, make_task

A = 2
DENSE, SPARSE, LARGE = 4, 110, 1501  # states


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def family(states, horizon, discount, *, soft):
    """The model as a function of changes in its reward, temperature, discount and transitions."""
    rng, legal = np.random.default_rng(0), np.ones((states, A), bool)
    legal[0, 1] = False
    outcome = rng.random((states * A, states)).argsort()[:, :3]
    outcome[:, 0] = states  # elsewhere
    entries = Entries(np.arange(outcome.size) // 3, outcome.ravel(), (1, states, A))
    layout, logits = lay_out(entries, rng.random(states)), rng.normal(size=(2, *outcome.shape))
    group = np.zeros((states, A), int)
    rewards = Rewards(rng.normal(size=(1, states, A, 1)), rng.normal(size=(1, 1, states, 1)), group)
    support = Support(np.ones((1, states), bool), group)
    task = make_task(rewards, support, legal, horizon=horizon, discount=discount)
    feature = rng.normal(size=task.pair.shape)

    def model(change):
        moved = replace(
            task,
            pair=task.pair + change[0] * feature,
            arrival=task.arrival * (1 + change[0]),
            noise=Logit(0.7 + change[1]) if soft else NoNoise(),
            discount=discount + (1 - discount) * change[2],
        )
        return moved, layout.kernel(jax.nn.softmax(logits[0] + change[3] * logits[1]).ravel())

    return model


def check(function, *, moves=(0, 1, 2, 3), step=1e-4):
    """`function` gives a quantity and its derivative, whose last axis is the four changes."""
    run = jax.jit(function)
    derivative = np.asarray(run(np.zeros(4))[1])
    ahead, behind = (np.array([run(h * e)[0] for e in np.eye(4)]) for h in (step, -step))
    expected = np.moveaxis((ahead - behind) / (2 * step), 0, -1)
    assert (expected[..., moves] != 0).all()
    np.testing.assert_allclose(derivative, expected, rtol=1e-5, atol=1e-7 * abs(expected).max())


@pytest.mark.parametrize(("horizon", "discount"), [(None, 0.9999), (4, 0.9)])
def test_gradient_and_hessian_of_a_log_likelihood(horizon, discount):
    model = family(DENSE, horizon, discount, soft=True)

    def likelihood(change):
        task, kernel = model(change)
        found = log_policy(task, kernel, plan(task, kernel, every_stage=True))
        return jnp.where(task.allowed.swapaxes(1, 2)[..., None], found, 0).sum()

    def both(change):
        found = jnp.hstack(jax.value_and_grad(likelihood)(change))
        return found, found

    check(lambda change: jax.jacfwd(both, has_aux=True)(change)[::-1], step=1e-3)
    # Row 0 of that Jacobian is the forward gradient, and the rest are the Hessian.


@pytest.mark.parametrize(
    ("states", "horizon", "discount", "soft"),
    [(SPARSE, 4, 0.9, False), (SPARSE, None, 0.9999, False), (LARGE, None, 0.99, True)],
)
def test_gradient_of_sparse_values(states, horizon, discount, soft):
    model = family(states, horizon, discount, soft=soft)
    strategy = OPTIMAL if soft else OPTIMAL.sending(np.full((1, states, A), 0.1), BEST)
    value = jax.value_and_grad(lambda change: plan(*model(change), strategy).mean())
    check(value, moves=(0, 1, 2, 3) if soft else (0, 2, 3))


@pytest.mark.parametrize(("horizon", "discount"), [(None, 0.9999), (4, 0.9)])
def test_gradient_of_a_return_and_an_occupancy(horizon, discount):
    model, start = family(DENSE, horizon, discount, soft=True), np.full(DENSE, 1 / DENSE)
    policy = np.array([[[1, 0], [0.3, 0.7], [0, 1], [0.5, 0.5]]])

    def total(change):
        visits = occupancy(*model(change), OPTIMAL, start)[:, 1, 0].sum()
        return visits + policy_return(*model(change), policy, start)[0]

    check(jax.value_and_grad(total))


def test_a_batch_of_models_gives_each_ones_values_and_gradient():
    model, changes = family(DENSE, None, 0.99, soft=False), np.linspace([0] * 4, [0.9] * 4, 3)

    def solve(change):
        task, kernel = model(change)
        gradient, values = jax.grad(
            lambda pair: (lambda v: (v[0, 0, 0], v))(plan(replace(task, pair=pair), kernel)),
            has_aux=True,
        )(task.pair)
        return values, gradient, task.discount

    values, gradient, discount = jax.jit(jax.vmap(solve))(changes)
    for change, found in zip(changes, values, strict=True):
        np.testing.assert_allclose(found, plan(*jax.jit(model)(change)))
    # A value's gradient in the rewards is the occupancy from its state.
    np.testing.assert_allclose(gradient.sum(axis=(1, 2, 3, 4)), 1 / (1 - discount))
