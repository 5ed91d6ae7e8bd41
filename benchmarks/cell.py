"""The demo's simulated pick cell at several rates, through the node's core.

evidential-pose demo && python benchmarks/cell.py demo_output
"""

import argparse
from pathlib import Path

import evidential_pose as ep
from evidential_pose.simulation import cell

PARTS, TUNING = range(2000, 2400), range(400)


def main() -> None:
    """Print a table for each rate."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    model, mesh = ep.load_model(folder / "simulated.model"), folder / "simulated_box.stl"
    for rate in (10, 3, 1):
        plain, shaped = (ep.Predictor(model, cell.SETTINGS, mesh=shape) for shape in (None, mesh))
        tallies = {
            "always grasp": cell.run_cell(cell.ScoreThreshold(0), PARTS, rate),
            "a tuned threshold on the score": cell.run_cell(
                cell.ScoreThreshold.tuned(TUNING, rate), PARTS, rate
            ),
            "ours, holding still": cell.run_cell(
                cell.Core(plain.sibling()), PARTS, rate, may_move=False
            ),
            "ours": cell.run_cell(cell.Core(plain), PARTS, rate),
            "ours with depth": cell.run_cell(cell.Core(shaped, has_depth=True), PARTS, rate),
        }
        print(f"{rate} Hz\n{cell.table(tallies)}\n", flush=True)


if __name__ == "__main__":
    main()
