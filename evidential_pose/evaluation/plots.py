"""The report's charts. Time is cut into bins, so their size does not grow with the recording."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import chdtrc

from evidential_pose.arrays import Floats
from evidential_pose.evaluation.metrics import LEVELS, Reals, trade_off
from evidential_pose.evaluation.scored import Scored
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.takeover.box import AXIS_NAMES

BINS = 1500
UNITS = ((1e3, "mm"), (180 / np.pi, "deg"))
BLUE, ORANGE, RED, GREY = "#2b6cb0", "#dd6b20", "#c0392b", "#667085"


class _Timeline:
    def __init__(self, scored: Scored) -> None:
        self._starts = np.unique(np.arange(BINS) * len(scored.seconds) // BINS)
        self._sizes = np.diff(self._starts, append=len(scored.seconds))
        self.seconds = scored.seconds[self._starts]
        self._flagged = np.add.reduceat(scored.takeover, self._starts, dtype=np.int64) / self._sizes

    def highest(self, values: Reals) -> Reals:
        return np.asarray(np.fmax.reduceat(values, self._starts))

    def shade(self, axes: Axes) -> None:
        """Shade each bin up to the share of its frames with a takeover."""
        style: dict[str, Any] = {"color": RED, "alpha": 0.13, "linewidth": 0, "step": "post"}
        style["transform"] = axes.get_xaxis_transform()
        axes.fill_between(self.seconds, self._flagged, **style)
        axes.margins(x=0)


def charts(
    scored: Scored, figures: dict[str, Any], constant: Floats, max_risk: float
) -> dict[str, str]:
    """Return PNG files by name, in base64."""
    timeline = _Timeline(scored)
    drawn = {
        "errors": _errors(scored, timeline, constant, _scored_axes(figures)),
        "calibration": _calibration(scored, figures, constant, max_risk),
    }
    if np.isfinite(scored.term_stds).any():
        drawn["terms"] = _terms(scored, timeline)
    files = {name: io.BytesIO() for name in drawn}
    for name, figure in drawn.items():
        figure.savefig(files[name], format="png", dpi=110, metadata={"Software": None})
    return {name: base64.b64encode(file.getvalue()).decode() for name, file in files.items()}


def _grid(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11, height))
    margins = {"left": 0.07, "right": 0.99, "top": 1 - 0.1 / height, "bottom": 0.5 / height}
    margins |= {"hspace": 0.1, "wspace": 0.22}
    grid = figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins, **options)
    return figure, list(grid.T.flat)


def _scored_axes(figures: dict[str, Any]) -> list[int]:
    return list(map(AXIS_NAMES.index, figures["axes"]))


def _errors(scored: Scored, timeline: _Timeline, constant: Floats, shown: list[int]) -> Figure:
    rows, columns = (3, 2) if len(shown) == len(AXIS_NAMES) else (len(shown), 1)
    figure, panels = _grid(rows, columns, 5.6, sharex=True)
    for place, (axis, axes) in enumerate(zip(shown, panels, strict=True)):
        scale, unit = UNITS[axis // 3]
        errors, fixed = scale * scored.errors[:, axis], 1.96 * scale * constant[axis, axis] ** 0.5
        band = timeline.highest(1.96 * scale * scored.stds[:, axis])
        extremes = timeline.highest(errors), -timeline.highest(-errors)
        axes.fill_between(timeline.seconds, -band, band, color=BLUE, alpha=0.3, linewidth=0)
        for sign, values in zip((1, -1), extremes, strict=True):
            axes.plot(timeline.seconds, values, ".", color="#1c2430", markersize=1.2)
            axes.axhline(sign * fixed, color=GREY, linestyle="--", linewidth=0.8)
        limit = 1.3 * max(np.nanquantile(np.abs(extremes), 0.98), np.nanquantile(band, 0.7), 1e-6)
        axes.set(ylim=(-limit, limit), ylabel=f"{AXIS_NAMES[axis]} ({unit})")
        axes.set_xlabel("seconds" * (place % rows == rows - 1))
        timeline.shade(axes)
    return figure


def _terms(scored: Scored, timeline: _Timeline) -> Figure:
    figure, panels = _grid(1, 2, 2.7)
    for block, (axes, name) in enumerate(zip(panels, ("position", "rotation"), strict=True)):
        scale, unit = UNITS[block]
        for term, (label, colour) in enumerate((("aleatoric", BLUE), ("epistemic", ORANGE))):
            values = scale * timeline.highest(scored.term_stds[:, term, block])
            axes.semilogy(timeline.seconds, values, color=colour, linewidth=0.9, label=label)
        axes.set(xlabel="seconds", ylabel=f"{name} std ({unit})")
        axes.minorticks_off()
        timeline.shade(axes)
    panels[0].legend(loc="upper left", ncols=2)
    return figure


def _calibration(
    everything: Scored, figures: dict[str, Any], constant: Floats, max_risk: float
) -> Figure:
    figure, (coverage, nees, autonomy) = _grid(1, 3, 3.4)
    scored, axes = everything.select(everything.answered), _scored_axes(figures)
    coverage.plot([0, 1], [0, 1], color="black", linewidth=0.6)
    for quarter, curve in enumerate(figures["coverage_curves_by_size"]):
        label = {0: "smallest quarter", 3: "largest quarter"}.get(quarter)
        coverage.plot(LEVELS, curve, color=ORANGE, alpha=(quarter + 1) / 4, lw=0.9, label=label)
    coverage.plot(LEVELS, figures["coverage_curve"], ".-", color=BLUE, label="all frames")
    coverage.plot(LEVELS, figures["constant"]["coverage_curve"], "--", color=GREY, label="constant")
    coverage.set(xlabel="nominal level", ylabel="share of frames inside")
    coverage.legend(loc="lower right", fontsize=8)

    grid, theirs = np.linspace(0, 40, 161), ellipsoids(scored.input_errors, constant, axes)[0]
    above = [1 - np.searchsorted(np.sort(d), grid) / len(d) for d in (scored.distances, theirs)]
    nees.plot(grid, chdtrc(len(axes), grid), color="black", linewidth=0.6, label="Gaussian")
    nees.plot(grid, above[0], color=BLUE, label="this output")
    nees.plot(grid, above[1], "--", color=GREY, label="constant")
    nees.set(xlabel="NEES", ylabel="share of frames above", yscale="log", ylim=(1e-3, 1.1))
    nees.minorticks_off()
    nees.legend(loc="upper right", fontsize=8)

    shares, rates = trade_off(scored.risk, scored.missed, figures["frames"])
    stride, flag = 1 + len(shares) // BINS, (figures["accepted"], figures["missed_when_accepted"])
    autonomy.plot(shares[::stride], rates[::stride], color=BLUE, label="cut on risk")
    autonomy.axhline(figures["missed_input"], color=GREY, linestyle="--", label="constant")
    autonomy.axhline(max_risk, color=RED, linewidth=0.8, label="allowed")
    autonomy.plot(*flag, "o", color=ORANGE, label="the flag")
    autonomy.set(xlabel="share of frames accepted", ylabel="share of those that miss")
    autonomy.set_xlim(-0.02, 1.02)
    autonomy.legend(loc="upper left", fontsize=8)
    return figure
