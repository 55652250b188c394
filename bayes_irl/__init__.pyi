from . import caty as caty
from . import envs as envs
from . import exploration as exploration
from . import transfer as transfer
from ._util.errors import InputError as InputError
from .data.counts import Counts as Counts
from .data.log import Log as Log
from .data.read import read_log as read_log
from .data.read import read_logs as read_logs
from .exploration.explore import explore as explore
from .mdp.known import MDP as MDP
from .posterior.inspection import fit as fit
from .posterior.model import DirichletModel as DirichletModel
from .posterior.programs import Program as Program
from .results import plots as plots
from .results.result import Result as Result
from .results.result import load as load
from .rewards.families import linear_rewards as linear_rewards
from .rewards.families import read_rewards as read_rewards
from .rewards.families import reward_grid as reward_grid
from .rewards.objectives import Entropy as Entropy
from .screening.combination import combine as combine
from .screening.distance import distance as distance
from .screening.exact import noncompatibility as noncompatibility
from .screening.ranking import rank as rank
from .screening.screen import screen as screen

__version__: str
