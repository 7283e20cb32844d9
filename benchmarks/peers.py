"""Comitia beside a bare Temporal workflow, pydantic-ai and LangGraph, on one server and one model double.

python -m benchmarks.peers [speed] [history] [endurance] [--rounds N] [--engines NAME ...]
"""

import argparse
import itertools
import json
import subprocess
from statistics import median

from benchmarks.rig import Rig, rig
from comitia.testing import call

ENGINES = {
    "floor": "bare",
    "floor+SDK": "bare --call",
    "Comitia": "on_comitia",
    "pydantic-ai": "on_pydantic_ai",
    "LangGraph": "on_langgraph",
}


class Engines:
    def __init__(self, bench: Rig, names: list[str]) -> None:
        self.bench = bench
        self.processes = {
            name: bench.spawn("-m", *f"benchmarks.engines.{ENGINES[name]}".split(), stdin=subprocess.PIPE)
            for name in names
        }
        for process in self.processes.values():
            bench.line_from(process)

    def ask(self, name: str, **asked: int) -> dict:
        print(json.dumps(asked), file=self.processes[name].stdin, flush=True)
        # A library may print a banner of its own.
        lines = iter(lambda: self.bench.line_from(self.processes[name]), None)
        return json.loads(next(line for line in lines if line.startswith('{"')))

    def alternate(self, rounds: int, **asked: int) -> dict[str, dict[str, float]]:
        """Return each engine's medians, after one round to warm up."""
        found = [{name: self.ask(name, **asked) for name in self.processes} for _ in range(rounds + 1)][1:]
        return {
            n: {k: median(one[n][k] for one in found) for k in ("seconds", "cpu")} for n in self.processes
        }

    def read(self, name: str, turns: int) -> None:
        numbers = itertools.count()

        def reply(request):
            if not request.tools:
                return "A summary."
            return call("read", number=number) if (number := next(numbers)) < turns else "Done."

        self.bench.model.always("*", reply)
        found = self.ask(name, turns=turns)
        made = min(next(numbers), turns)
        print(
            f"{name:12} {made:5} of {turns} turns  {found['bytes'] / 1000:10,.0f} KB  "
            f"{found['bytes'] / made / 1000:7.2f} KB a turn  {found['seconds']:6.1f} s  {found['ended']}",
            flush=True,
        )


def speed(engines: Engines, rounds: int) -> None:
    engines.bench.model.always("*", "A short answer.")
    for title, runs, steps in (("One run of 50 steps", 1, 50), ("100 runs of 3 steps at once", 100, 3)):
        print(title)
        medians = engines.alternate(rounds, runs=runs, steps=steps)
        for name, found in medians.items():
            each, cpu = (1000 * found[key] / runs / steps for key in ("seconds", "cpu"))
            ratio = found["seconds"] / medians.get("floor", found)["seconds"]
            print(
                f"{name:12} {each:6.1f} ms a step ({cpu:4.1f} of its own CPU)  "
                f"{runs / found['seconds']:6.1f} runs/s  "
                f"time {ratio:4.2f} and throughput {1 / ratio:4.2f} of the floor's",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "history", "endurance"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    options = parser.parse_args()
    with rig() as bench:
        engines = Engines(bench, options.engines)
        if "speed" in options.parts:
            speed(engines, options.rounds)
        readings = {
            "history": [("Comitia", 200), ("Comitia", 100), ("pydantic-ai", 100), ("LangGraph", 100)],
            "endurance": [("Comitia", 2000), ("pydantic-ai", 2000)],
        }
        for name, turns in (reading for part in options.parts for reading in readings.get(part, ())):
            if name in options.engines:
                engines.read(name, turns)


if __name__ == "__main__":
    main()
