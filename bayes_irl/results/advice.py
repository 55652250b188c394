"""The answer to "how many more episodes?"."""

from dataclasses import dataclass
from textwrap import fill

import pandas as pd

from bayes_irl._util.wording import figure
from bayes_irl.caty.sample_sizes import SampleSize


@dataclass(frozen=True, eq=False, repr=False)
class Advice:
    """The further episodes that met the goal in at least four of five simulated futures.

    Both numbers are None if no simulated amount did. `pairs` then lists any uncovered pairs that
    stand in the way. `theorem` is the total that Theorem 6.3 asks for, where it applies.
    """

    expert_episodes: int | None
    behavior_episodes: int | None
    theorem: SampleSize | None
    pairs: pd.DataFrame
    message: str

    def __repr__(self) -> str:
        pairs = [self.pairs.head(10).to_string(float_format=figure)] if len(self.pairs) else []
        return "\n".join([fill(self.message, 80), *pairs])
