"""A shop, simulated in plain Python: it orders stock, and demand depends on the weather."""

import numpy as np
import pandas as pd

import bayes_irl as birl

SHELF = 4
DEMAND = {"rain": [0.5, 0.3, 0.1, 0.1], "sun": [0.1, 0.2, 0.3, 0.4]}
STAYS = {"rain": 0.6, "sun": 0.8}
STOCK = f"max(min(stock + order, {SHELF}) - demand, 0)"
GIVEN = {"demand": ["weather"], "weather": ["weather"]}


def rules(**changes):
    arguments = {"next": {"stock": STOCK}, "shocks": {"demand": range(4)}, "given": GIVEN}
    return birl.Dynamics(**arguments | changes)


def ordering(stock):
    """The probabilities of ordering 0, 1 and 2."""
    return [0.2, 0.3, 0.5] if stock < 2 else [0.7, 0.2, 0.1]


def outcomes(stock, weather, order):
    """The true probability of each next state."""
    found = {}
    for demand, probability in enumerate(DEMAND[weather]):
        for later in STAYS:
            state = max(min(stock + order, SHELF) - demand, 0), later
            share = STAYS[weather] if later == weather else 1 - STAYS[weather]
            found[state] = found.get(state, 0) + probability * share
    return found


def simulated(episodes=60, days=10, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for episode in range(episodes):
        state = 2, "sun"
        for _ in range(days):
            order = rng.multinomial(1, ordering(state[0])).argmax()
            rows.append((episode, *state, order))
            following = outcomes(*state, order)
            state = list(following)[rng.multinomial(1, list(following.values())).argmax()]
    return read(rows, ["stock", "weather"], "order")


def read(rows, state, action="action", **options):
    """A log from rows of (episode, *state, action)."""
    frame = pd.DataFrame(rows, columns=["episode", *state, action])
    return birl.read_log(frame, state=state, action=action, **{"terminated": False} | options)
