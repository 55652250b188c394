"""Screen three goals of sepsis care on a simulated log. No row of it is a patient's.

The model and the clinicians' policy come from the ICU-Sepsis package: pip install icu-sepsis.
Because the model is known, the true C stands beside the estimates. None of this is medical advice.

    python examples/icu_sepsis.py [--episodes 10000] [--draws 1000] [--report icu.html]
"""

import argparse
from importlib.metadata import distribution

import numpy as np

import bayes_irl as birl

DEATH, SURVIVAL, AFTERWARDS = 713, 714, 715
HORIZON = 20

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--episodes", type=int, default=10_000)
parser.add_argument("--draws", type=int, default=1000)
parser.add_argument("--report", help="write the report to this file")
arguments = parser.parse_args()

with np.load(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")) as data:
    ward = birl.MDP(data["tx_mat"], data["d_0"], terminal=[DEATH, SURVIVAL, AFTERWARDS])
    clinicians = data["expert_policy"]
log = ward.simulate(clinicians, episodes=arguments.episodes, horizon=HORIZON, seed=0)

# An action's two digits in base 5 are the levels of the two treatments, each from 0 to 4.
rewards = {
    "survival": f"next_state == {SURVIVAL}",
    "sparing": f"(next_state == {SURVIVAL}) - 0.005*(action // 5 + action % 5)",
    "no treatment": "-0.1*(action // 5 + action % 5)",
}
result = birl.screen(log, rewards, horizon=HORIZON, threshold=0.5, draws=arguments.draws)

print(f"A simulated log of {arguments.episodes:,} stays.\n\n{result}\n")
truth = birl.noncompatibility(ward, clinicians, rewards, horizon=HORIZON)
print(result.table[["lower", "upper"]].assign(true=truth).round(3))
if arguments.report:
    result.report(arguments.report)
