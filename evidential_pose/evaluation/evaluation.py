"""The result of an evaluation."""

import json
from dataclasses import dataclass

from evidential_pose.evaluation.scored import Scored
from evidential_pose.files import PathLike, atomic_path


@dataclass(frozen=True)
class Evaluation:
    """Figures pooled over some recordings."""

    recordings: list[str]
    figures: dict[str, float]
    warnings: list[str]
    scored: Scored

    def summary(self) -> str:
        """Return the figures and the warnings as lines of text."""
        lines = [f"{name.replace('_', ' '):24}{value:.6g}" for name, value in self.figures.items()]
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])

    def save_json(self, path: PathLike) -> None:
        """Write the figures."""
        content = {"recordings": self.recordings, **self.figures, "warnings": self.warnings}
        with atomic_path(path) as scratch:
            scratch.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")

    def save_report(self, path: PathLike) -> None:
        """Write the HTML page."""
        from evidential_pose.evaluation.report import render

        with atomic_path(path) as scratch:
            page = render(", ".join(self.recordings), self.summary(), self.scored)
            scratch.write_text(page, encoding="utf-8")
