"""How often history places a step at the right commit, and how often it sees one in a flat series.

Run from the checkout: python -m benchmarks.steps
"""

import argparse
import random

from kernelyard.timing.steps import level_changes

COMMITS = 60
# The greatest of ten repeats on the H100 over the least, in `cold`, above and below 10 µs.
SPREADS = (0.0066, 0.016)
# Ten normal samples span this many standard deviations on average.
RANGE_OF_TEN = 3.078


def series(
    rng: random.Random, noise: float, size: float = 0, place: int = 0, strays: float = 0
) -> list[float]:
    """`strays` is the share of times that are up to 30% too long, as after a disturbance that went unseen."""
    times = [20 * (1 + size * (n >= place)) * rng.gauss(1, noise) for n in range(COMMITS)]
    return [time * rng.uniform(1, 1.3) if rng.random() < strays else time for time in times]


def rates(noise: float, size: float, count: int, strays: float = 0, seed: int = 0) -> tuple[float, float]:
    """The share of series whose only step is found at its commit, and of flat ones that show any."""
    rng, placed, false = random.Random(seed), 0, 0
    for _ in range(count):
        place = rng.randrange(2, COMMITS - 1)
        found = level_changes(series(rng, noise, size, place, strays))
        placed += [change.place for change in found] == [place]
        false += bool(level_changes(series(rng, noise, strays=strays)))
    return placed / count, false / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=2000, help="of each kind")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    print("spread of ten  strays  step  at the right commit  flat series with a step")
    for spread in (*SPREADS, 0.033):
        for strays, size in ((0, 0.03), (0.02, 0.03), (0, 0.1)):
            placed, false = rates(spread / RANGE_OF_TEN, size, options.series, strays, options.seed)
            print(f"{spread:13.2%}  {strays:6.0%}  {size:4.0%}  {placed:19.1%}  {false:23.1%}")


if __name__ == "__main__":
    main()
