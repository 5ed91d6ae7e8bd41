"""The result of an evaluation, as text, JSON or a page."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evidential_pose.arrays import Floats
from evidential_pose.evaluation import choices
from evidential_pose.evaluation.scored import Scored
from evidential_pose.evaluation.verdict import Verdict, filter_table, table
from evidential_pose.files import PathLike, atomic_path
from evidential_pose.settings import Tolerance


@dataclass(frozen=True)
class Findings:
    """A verdict, and figures pooled over some recordings."""

    recordings: list[str]
    tolerance: Tolerance
    verdict: Verdict
    figures: dict[str, Any]
    warnings: list[str]

    def summary(self) -> str:
        """Return the verdict, the figures and the warnings as lines of text."""
        lines = [self.verdict.headline, *(f"- {point}" for point in self.verdict.points)]
        return "\n".join([*lines, *self._tables(), *(f"Warning: {w}" for w in self.warnings)])

    def save_json(self, path: PathLike) -> None:
        """Write the verdict and the figures."""
        content = {"recordings": self.recordings, "verdict": self.verdict._asdict()}
        text = json.dumps(content | self.figures | {"warnings": self.warnings}, indent=1)
        with atomic_path(path) as scratch:
            scratch.write_text(text + "\n", encoding="utf-8")

    def save_report(self, path: PathLike) -> None:
        """Write the HTML page."""
        from evidential_pose.evaluation.report import render

        with atomic_path(path) as scratch:
            scratch.write_text(render(self, self._charts()), encoding="utf-8", errors="replace")

    def _tables(self) -> list[str]:
        return []

    def _charts(self) -> Mapping[str, bytes]:
        return {}


@dataclass(frozen=True)
class Evaluation(Findings):
    """Those of recordings that have a reference."""

    scored: Scored
    constant: Floats

    def _tables(self) -> list[str]:
        rows = [("", "this", "constant"), *table(self.figures)]
        lines = ["", *(f"{name:44}{ours:>18}{theirs:>10}".rstrip() for name, ours, theirs in rows)]
        title, cells = filter_table(self.figures)
        lines += ["", title, *("".join(f"{cell:>20}" for cell in row) for row in cells)]
        if self.figures["thresholds"]:
            lines += ["", choices.TITLE]
            lines += ["".join(f"{cell:>16}" for cell in row) for row in self.threshold_table()]
            lines += ["", self.suggested_parameters()]
        return lines

    def threshold_table(self) -> list[list[str]]:
        """Return what other tolerances and levels would accept, as rows of text."""
        return choices.grid(self.figures["thresholds"])

    def suggested_parameters(self) -> str:
        """Return a parameter file for the node."""
        return choices.suggestion(self.tolerance)

    def _charts(self) -> Mapping[str, bytes]:
        from evidential_pose.evaluation.plots import charts

        return charts(self.scored, self.figures, self.constant, self.tolerance.max_risk)
