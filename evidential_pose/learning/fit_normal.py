"""Measure what is normal for an estimator, by serving its own recordings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Arrays, Floats, Ints, Records
from evidential_pose.core.crosscheck.crosscheck import CrossCheck
from evidential_pose.core.crosscheck.doubt import USUAL_GAIN
from evidential_pose.core.engines import open_engine
from evidential_pose.core.stages import task_of
from evidential_pose.core.tasks import chunk_size
from evidential_pose.learning.dataset import Run, beginnings
from evidential_pose.model.file import Model
from evidential_pose.model.normal import LAG_SHARES, LEAST_HOPS, NEVER, Normal

LEVEL, MARGIN = 0.998, 1.15
"""A limit is this margin over this quantile."""
LEAST = 3.0
"""Standard deviations: no limit is lower. Those on means are lower by their shares."""
WIDEST = 1.5
"""A further margin on a limit that takes no account of the noise."""
COMMON_LEVEL = 0.99
"""Steady departures are common up to this quantile of all frames."""
QUIET = 1e-3
"""Of the least noise in training. A camera that stands still may well see a hundredth of it."""
VIEW_MARGIN, LEAST_VIEW_LIMIT = 2.0, 3.0
"""Views disagree in whole runs, of which there are few, so the limit is well over the worst."""
LOUD_LEVEL = 0.99
"""Noise is loud beyond this quantile of each axis, on average over three."""


class Served(NamedTuple):
    """What the stages make of some frames."""

    rows: Ints
    places: Records
    outputs: Arrays
    predictions: Records


def with_normal(model: Model, runs: Sequence[Run]) -> Model:
    """Return the model with measured limits in place of the assumed ones."""
    short = beginnings(runs)
    results = [np.concatenate([p.predictions for p in parts]) for parts in served(model, short)]
    normal, tracking = model.manifest.normal, model.manifest.tracking
    if tracking and tracking.follows_camera:  # The motion that was assumed is the camera's.
        normal = normal.model_copy(update=dict.fromkeys(("stride", "swerve"), (0.0, 0.0)))

    def measured(**changes: Floats) -> Records:
        nonlocal normal
        normal = Normal.model_validate(dict(normal) | {k: v.tolist() for k, v in changes.items()})
        check = CrossCheck(model.manifest.model_copy(update={"normal": normal}))
        found = []
        for run, predictions in zip(short, results, strict=True):
            check.reset()
            found.append(check.amend(run.frames, predictions.copy()))
        return np.concatenate(found)

    def limits(values: Floats, least: Floats | float) -> Floats:
        return np.asarray(MARGIN * np.quantile(values, LEVEL, 0)).clip(least)

    # Each round depends on what the one before has found.
    floor = 1e-6 * np.array(normal.calm)
    found = measured(noise=np.median(measured()["noise"], 0).clip(floor))
    found = measured(
        loudest=np.quantile(found["noise"], LOUD_LEVEL, 0).clip(floor),
        gain_limits=np.quantile(found["gains"], LOUD_LEVEL, 0).clip(USUAL_GAIN),
        leap_limits=limits(found["leaps"], LEAST),
        burst_limits=limits(found["bursts"], LEAST),
        hop_limits=np.full(2, NEVER),
        departure_limits=limits(found["departures"], LEAST),
        widest=WIDEST
        * limits(np.abs(found["departure"]), LEAST * np.sqrt(np.add(normal.noise, normal.calm))),
        lag_limits=limits(found["lags"][:, :1], LEAST).repeat(len(LAG_SHARES), 0),
    )
    truth = np.concatenate([run.truth[run.known] for run in runs])
    ranges = np.linalg.norm(truth[:, :3], axis=1)
    seen = tracking and normal.is_seen
    steady = np.abs(found["departure"]) * (found["lags"][:, 1] > LEAST)
    least = np.quantile(found["latest"].reshape(-1, 2, 3).sum(2), 1 - LEVEL, 0)
    changes = {
        "view_limit": max(VIEW_MARGIN * found["disagreement"].max(), LEAST_VIEW_LIMIT),
        "hop_limits": limits(found["hop_counts"], LEAST_HOPS).tolist(),
        "quietest": (QUIET * least * bool(seen)).tolist(),
        "common": np.quantile(steady, COMMON_LEVEL, 0).tolist(),
        "lag_limits": limits(found["lags"], LEAST * np.array(LAG_SHARES)[:, None]).tolist(),
        "ranges": (ranges.min(), ranges.max()) if seen else (0, NEVER),
    }
    normal = Normal.model_validate(dict(normal) | changes)
    return replace(model, manifest=model.manifest.model_copy(update={"normal": normal}))


def served(model: Model, runs: Sequence[Run]) -> Iterator[Iterator[Served]]:
    """Pass each run through the model as the node would, short of the cross-check, in chunks."""
    task, engine = task_of(model), open_engine(model, "cpu")
    size = chunk_size(model.manifest.inputs)

    def chunks(run: Run) -> Iterator[Served]:
        task.reset()
        for start in range(0, len(run.frames), size):
            view = task.view(run.frames.select(slice(start, start + size)))
            if len(view.places):
                outputs = {name: values.copy() for name, values in engine(view.inputs).items()}
                predictions = task.predict(view, outputs, model.calibration)
                yield Served(start + view.rows(), view.places, outputs, predictions)

    return map(chunks, runs)
