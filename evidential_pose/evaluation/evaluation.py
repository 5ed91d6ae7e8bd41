"""The result of an evaluation, as text, JSON or a page."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import yaml

from evidential_pose.arrays import Floats
from evidential_pose.evaluation.scored import Scored
from evidential_pose.evaluation.tables import tables
from evidential_pose.evaluation.verdict import Verdict, amount
from evidential_pose.files import PathLike, atomic_path
from evidential_pose.settings import Tolerance
from evidential_pose.takeover.box import AXIS_NAMES


@dataclass(frozen=True)
class Evaluation:
    """A verdict, and figures pooled over some recordings."""

    recordings: list[str]
    tolerance: Tolerance
    verdict: Verdict
    figures: dict[str, Any]
    warnings: list[str]
    scored: Scored | None = None
    """None if the recordings have no reference."""
    constant: Floats | None = None
    """The 6x6 covariance that the figures compare with."""

    def summary(self) -> str:
        """Return the verdict, the figures and the warnings as lines of text."""
        lines = [self.verdict.headline, *(f"- {point}" for point in self.verdict.points)]
        for _, title, rows in tables(self.figures) if self.scored else ():
            widths = [max(map(len, column)) + 3 for column in zip(*rows, strict=True)]
            lines += ["", title]
            for name, *cells in rows:
                lines.append(name.ljust(widths[0]) + "".join(map(str.rjust, cells, widths[1:])))
        lines += ["", self.suggested_parameters()] if self.scored else []
        return "\n".join([*map(str.rstrip, lines), *(f"Warning: {w}" for w in self.warnings)])

    def suggested_parameters(self) -> str:
        """Return a parameter file for the node, with the tolerance that was evaluated."""
        values = self.tolerance.model_dump(mode="python")
        if not np.any(values["fixed_covariance"]):
            del values["fixed_covariance"]
        content = {"/**": {"ros__parameters": {"tolerance": values}}}
        text = yaml.safe_dump(content, default_flow_style=None, sort_keys=False)
        return f"# The tolerance that was evaluated, as the node takes it.\n{text.rstrip()}"

    def save_json(self, path: PathLike) -> None:
        """Write the verdict and the figures."""
        content = {"recordings": self.recordings, "verdict": self.verdict._asdict()}
        text = json.dumps(content | self.figures | {"warnings": self.warnings}, indent=1)
        with atomic_path(path) as scratch:
            scratch.write_text(text + "\n", encoding="utf-8")

    def save_report(self, path: PathLike) -> None:
        """Write one HTML page that needs no network. Every value is escaped."""
        from jinja2 import Environment, PackageLoader, StrictUndefined

        from evidential_pose.evaluation.plots import charts

        values: dict[str, Any] = {"e": self, "amount": amount, "axes": AXIS_NAMES, "charts": {}}
        if self.scored and self.constant is not None:
            drawn = charts(self.scored, self.figures, self.constant, self.tolerance.max_risk)
            values |= {"charts": drawn, "tables": tables(self.figures)}
        loader = PackageLoader("evidential_pose", "evaluation")
        environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        page = environment.get_template("report.html").render(values)
        with atomic_path(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")
