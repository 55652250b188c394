"""The answer to "how many more episodes?"."""

from dataclasses import dataclass

import pandas as pd

from bayes_irl.caty.sample_sizes import SampleSize
from bayes_irl.results.rendering import Block, Shown, Table


@dataclass(frozen=True, eq=False, repr=False)
class Advice(Shown):
    """The further episodes that met the goal in at least four of five simulated futures.

    Both numbers are None if no simulated amount did. `pairs` then lists any uncovered pairs that
    stand in the way. `theorem` is the total that Theorem 6.3 asks for, where it applies.
    """

    expert_episodes: int | None
    behavior_episodes: int | None
    theorem: SampleSize | None
    pairs: pd.DataFrame
    message: str

    def _blocks(self) -> list[Block]:
        return [self.message, Table(self.pairs.head(10))] if len(self.pairs) else [self.message]
