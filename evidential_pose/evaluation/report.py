"""An evaluation as one HTML page that needs no network. Every value is escaped."""

import base64
from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from evidential_pose.evaluation.choices import TITLE
from evidential_pose.evaluation.verdict import amount, filter_table, table
from evidential_pose.takeover.box import AXIS_NAMES


def render(evaluation: Any, charts: Mapping[str, bytes]) -> str:
    """Return the page for an `Evaluation` and its PNG charts."""
    loader = PackageLoader("evidential_pose", "evaluation")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("report.html").render(
        e=evaluation,
        rows=table(evaluation.figures) if charts else [],
        fused=filter_table(evaluation.figures) if charts else None,
        charts={name: base64.b64encode(png).decode() for name, png in charts.items()},
        title=TITLE,
        amount=amount,
        axes=AXIS_NAMES,
    )
