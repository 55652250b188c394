"""Online CATY-IRL: collect the behavior log from a simulator (Lazzati et al. 2025, section 5).

`bayes_irl.explore` serves finite state spaces. `explore_linear` and `screen_linear` serve linear
MDPs, whose states may be continuous: see docs/continuous-states.md.
"""

from bayes_irl.exploration.explore import ExploredLog
from bayes_irl.exploration.rflin import explore_linear
from bayes_irl.linear_mdp.rollouts import Rollouts
from bayes_irl.linear_mdp.screen import screen_linear

__all__ = ["ExploredLog", "Rollouts", "explore_linear", "screen_linear"]
