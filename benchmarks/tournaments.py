"""Counts the calls of tournaments among 16 simulated models at ε = δ = 0.05: `python -m benchmarks.tournaments`."""

import argparse
from itertools import product
from statistics import fmean

from tests.support.simulated import INSTANCES, fixed_calls, simulate

SETTINGS = {
    "pairs": {},
    "pairs, steady judge": {"steady": True},
    "805 prompts, steady judge": {"steady": True, "prompts": 805},
    "top 2 of 4, steady judge": {"steady": True, "group_size": 4, "top_m": 2},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--goals", nargs="+", default=["best", "ranking"])
    options = parser.parse_args()
    for goal in options.goals:
        fixed, round_robin = fixed_calls(goal)
        print(f"{goal}: fixed counts take {fixed:,} calls, and a round robin {round_robin:,}")
        for setting, instance in product(options.settings, INSTANCES):
            trials = [simulate(instance, goal, seed, **SETTINGS[setting]) for seed in range(options.trials)]
            claims = [(standing.epsilon, true) for standing, true, _ in trials if standing.epsilon is not None]
            calls = fmean(calls for *_, calls in trials)
            print(
                f"  {setting}, {instance}: {calls:,.0f} calls, {calls / fixed:.3f} of fixed; "
                f"ε is over 0.05 in {sum(true > 0.05 for _, true, _ in trials)}; "
                f"the reported ε is {fmean(claim for claim, _ in claims):.3f} on average, "
                f"too low in {sum(true > claim + 1e-9 for claim, true in claims)}, "
                f"withheld in {len(trials) - len(claims)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
