import numpy as np
import numpyro


def stay(data):
    """No action changes the state."""
    states, actions = data.decisions.shape
    numpyro.deterministic("transitions", np.repeat(np.eye(states)[:, None], actions, axis=1))
