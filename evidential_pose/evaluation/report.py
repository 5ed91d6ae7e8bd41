"""An evaluation as one HTML page that needs no network."""

import base64
import html
import io

from matplotlib.figure import Figure

from evidential_pose.evaluation.scored import Scored
from evidential_pose.takeover.risk import AXIS_NAMES


def render(title: str, summary: str, scored: Scored) -> str:
    """Return the page."""
    figure = Figure(figsize=(11, 7), layout="constrained")
    for axis, plot in enumerate(figure.subplots(3, 2, sharex=True).T.flat):
        band = 1.96 * scored.stds[:, 0, axis]
        plot.fill_between(scored.seconds, -band, band, alpha=0.3)
        plot.plot(scored.seconds, scored.errors[:, axis], ".", markersize=1)
        plot.fill_between(
            scored.seconds, 0, 1, scored.takeover, alpha=0.15, transform=plot.get_xaxis_transform()
        )
        plot.set_ylabel(f"{AXIS_NAMES[axis]} error ({'m' if axis < 3 else 'rad'})")
    image = io.BytesIO()
    figure.savefig(image, format="png")
    return (
        f'<!doctype html><meta charset="utf-8"><title>{html.escape(title)}</title>'
        f"<h1>{html.escape(title)}</h1><pre>{html.escape(summary)}</pre>"
        '<img alt="Errors, their 95% bands, and takeovers shaded" '
        f'src="data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}">'
    )
