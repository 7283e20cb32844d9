"""How often the intervals of `comitia compare` cover the true difference, on seeded synthetic tasks."""

import argparse
import random
from collections.abc import Callable
from statistics import fmean

from comitia.quality.intervals import Difference, mean_difference, rate_difference, ratio_difference
from comitia.quality.rubrics import DEFAULT_RUBRIC, grade_as_score, grain

# Each draws one task's results for A and B, which share the task's difficulty. `gap` is B's edge, 0 or 1.
Draw = Callable[[random.Random, float], tuple]


def scores(dice: random.Random, gap: float) -> tuple[float, float]:
    def score(level: float) -> float:
        return fmean(grade_as_score(min(5, max(1, round(dice.gauss(level, 0.6))))) for _ in range(5))

    ease = dice.gauss(3.7, 0.6)
    return score(dice.gauss(ease, 0.4)), score(dice.gauss(ease + 0.4 * gap, 0.4))


def successes(dice: random.Random, gap: float) -> tuple[bool, bool]:
    ease = dice.uniform(0.5, 0.9)
    return dice.random() < ease, dice.random() < ease + 0.1 * gap


def seconds(dice: random.Random, gap: float) -> tuple[float, float]:
    size = dice.lognormvariate(3, 0.4)
    return size * dice.lognormvariate(0, 0.3), size * dice.lognormvariate(0.25 * gap, 0.3)


def costs(dice: random.Random, gap: float) -> tuple:
    return tuple(zip(seconds(dice, gap), successes(dice, gap), strict=True))


MEASURES: dict[str, tuple[Draw, Callable[..., Difference]]] = {
    "quality": (scores, lambda a, b: mean_difference(a, b, grain(DEFAULT_RUBRIC))),
    "success rate": (successes, rate_difference),
    "cost per completed task": (costs, ratio_difference),
    "time": (seconds, mean_difference),
}


def rates(measure: str, tasks: int, trials: int) -> tuple[float, float]:
    """Return how often an interval covers a real difference, and how often equals are called different."""
    draw, compare = MEASURES[measure]
    dice = random.Random(f"{measure} {tasks}")

    def intervals(gap: float) -> tuple[list[Difference], float]:
        population = [draw(dice, gap) for _ in range(5000)]
        # With each pair also reversed, two equal variants are exactly equal.
        population += [] if gap else [pair[::-1] for pair in population]
        truth = compare(*zip(*population, strict=True))
        found = [compare(*zip(*dice.choices(population, k=tasks), strict=True)) for _ in range(trials)]
        return [each for each in found if each.low is not None], truth.b - truth.a

    unequal, truth = intervals(1)
    equal, _ = intervals(0)
    return fmean(each.low <= truth <= each.high for each in unequal), fmean(bool(e.direction) for e in equal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="+", default=[5, 10, 30, 100])
    parser.add_argument("--trials", type=int, default=4000)
    options = parser.parse_args()
    print("| Covered, and falsely different | " + " | ".join(f"{n} tasks" for n in options.tasks) + " |")
    print("|---" * (1 + len(options.tasks)) + "|")
    for measure in MEASURES:
        cells = ("{:.1%}, {:.1%}".format(*rates(measure, tasks, options.trials)) for tasks in options.tasks)
        print(f"| {measure.capitalize()} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
