"""Labels as ArviZ coordinates, which must survive a netCDF file."""

import numpy as np
import pandas as pd

from bayes_irl.data.labels import levels
from bayes_irl.data.log import UNKNOWN
from bayes_irl.data.space import Space


def coordinate(labels: pd.Index) -> np.ndarray:
    """Numbers stay numbers. Any other label becomes text, with several columns joined."""
    if labels.dtype.kind in "iuf":
        return labels.to_numpy()
    rows = zip(*(column.tolist() for column in levels(labels)), strict=True)
    return np.array([", ".join(map(str, row)) for row in rows], object)


def outcome_coordinate(space: Space) -> np.ndarray:
    """Each outcome as text, and then "elsewhere"."""
    states = [str(state) for state in coordinate(space.states).tolist()]
    endings = ["(end)" if at == UNKNOWN else f"{states[at]} (end)" for at in space.endings]
    return np.array([*states, *endings, "(elsewhere)"], object)
