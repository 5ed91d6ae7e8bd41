"""Draw the demo's simulated cell: one part's look, and what each policy makes of all parts.

evidential-pose demo && python benchmarks/cell_picture.py demo_output docs/img/cell.png
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import evidential_pose as ep
from evidential_pose.cli.demo import PARTS, RATE, TRAINING, pick
from evidential_pose.geometry import poses
from evidential_pose.simulation import cell

GREY, BLUE, GREEN, RED = "#8a8f98", "#1f6fd0", "#1a9850", "#d23b2e"
LIMIT = 1000 * cell.TOLERANCE.half_widths[0]


class Watched(cell.Core):
    """Notes the largest error along the part's axes, in millimetres: the input's, and ours."""

    def begin(self, scene):
        """Start a new list."""
        super().begin(scene)
        self.part, self.errors = scene.part, []

    def advise(self, frame):
        """Add a row."""
        advice = super().advise(frame)
        both = np.array([poses.compose(frame.camera, frame.pose), advice.pose])
        errors = poses.in_body(poses.error(self.part, both), both)
        self.errors.append(1000 * np.abs(errors[:, :3]).max(1))
        return advice


def first_save(predictor):
    """Return the errors for the first part that a grasp at once would miss, and ours does not."""
    watched = Watched(predictor)
    for seed in PARTS:
        tally = cell.run_cell(watched, range(seed, seed + 1), RATE)
        if watched.errors[0][0] > LIMIT and not (tally.failed or tally.calls):
            return np.array(watched.errors)
    sys.exit("no part was saved")


def draw_look(axes, errors):
    """Draw one part's errors until the first `go`."""
    times, top = np.arange(len(errors)) / RATE, 1.3 * errors.max()
    axes.axhspan(0, LIMIT, color=GREEN, alpha=0.1, lw=0)
    axes.text(0, 0.03 * top, f"within the grasp's {LIMIT:g} mm", color=GREEN)
    axes.plot(times, errors[:, 0], ".-", color=GREY, lw=1, label="the estimator")
    axes.plot(times, errors[:, 1], color=BLUE, lw=2, label="evidential_pose")
    for row, mark, colour, words, offset in (
        ((0, errors[0, 0]), "X", RED, "a grasp now misses;\nit says: look again", (0.03, 0.98)),
        ((times[-1], errors[-1, 1]), "o", GREEN, "first go", (0.85, 0.5)),
    ):
        axes.plot(*row, mark, color=colour, ms=11, clip_on=False)
        arrow = {"arrowstyle": "-", "color": colour, "shrinkB": 7}
        style = {"color": colour, "weight": "bold", "va": "top", "arrowprops": arrow}
        axes.annotate(words, row, offset, textcoords="axes fraction", **style)
    axes.set(xlabel="seconds of looking", ylabel="position error (mm)", ylim=(0, top))
    axes.set_title("One part that the estimator gets wrong", loc="left", weight="bold")
    axes.legend(frameon=False, loc="upper right")
    axes.spines[["top", "right"]].set_visible(False)


def draw_bars(axes, title, values):
    """Draw a bar for each policy, with ours last."""
    bars = axes.barh(range(4), values, 0.6, color=[GREY, GREY, BLUE, BLUE])
    axes.bar_label(bars, fmt="%.0f", padding=3, weight="bold")
    axes.set(xticks=[], yticks=[], xlim=(0, 1.25 * max(values)), ylim=(3.6, -0.6))
    axes.set_title(title, loc="left", weight="bold")
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main(folder: Path, picture: Path) -> None:
    """Run the cell with the demo's model, and save the picture in few colours."""
    model, mesh = folder / "simulated.model", folder / "simulated_box.stl"
    tallies = cell.run_peers(TRAINING, PARTS, RATE) | pick(model, mesh)
    print(cell.table(tallies))
    figure = Figure((10, 3.2), dpi=130, layout="constrained")
    look, failed, picks = figure.subplots(1, 3, width_ratios=[2.5, 1, 1])
    draw_look(look, first_save(ep.Predictor(ep.load_model(model), cell.SETTINGS)))
    draw_bars(failed, "Failed grasps", [one.failed for one in tallies.values()])
    draw_bars(picks, "Picks an hour", [one.per_hour for one in tallies.values()])
    names = [name.replace(" on", "\non").replace(" with", "\nwith") for name in tallies]
    failed.set_yticks(range(4), names)
    costs = f"A grasp takes {cell.GRASP:g} s, a failed one {cell.FAILURE:g} s more"
    footer = f"Simulated cell, {len(PARTS)} parts. {costs}, a call for a person {cell.CALL:g} s."
    figure.supxlabel(footer, fontsize=10, style="italic")
    figure.savefig(picture)
    Image.open(picture).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE).save(picture)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
