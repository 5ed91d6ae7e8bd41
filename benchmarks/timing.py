"""Time calls against each other, and say on what."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path


def race(
    calls: Mapping[str, Callable[[], object]], seconds: float = 1.0, rounds: int = 20
) -> dict[str, float]:
    """Return each call's median microseconds. Rounds alternate, so that drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for call in calls.values():
        for _ in range(3):
            call()
    for _ in range(rounds):
        for name, call in calls.items():
            deadline = time.perf_counter() + seconds / rounds
            while (start := time.perf_counter()) < deadline:
                call()
                samples[name].append(time.perf_counter() - start)
    return {name: 1e6 * statistics.median(values) for name, values in samples.items()}


def print_race(title: str, microseconds: Mapping[str, float]) -> None:
    """Print a table of times, and their ratio to the first."""
    first = next(iter(microseconds.values()))
    print(f"\n| {title} | us | ratio |\n|---|---|---|")
    for name, value in microseconds.items():
        print(f"| {name} | {value:,.1f} | {value / first:.2f} |", flush=True)


def processor() -> str:
    """Return the CPU's name."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.machine())
