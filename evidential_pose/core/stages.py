"""One object's way from frames to predictions. It knows no tolerance and no flag."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evidential_pose.arrays import Arrays, Records
from evidential_pose.core.crosscheck.crosscheck import CrossCheck
from evidential_pose.core.engines import Engine
from evidential_pose.core.format1 import Format1
from evidential_pose.core.fusion import Fusion
from evidential_pose.core.prediction import PREDICTION
from evidential_pose.core.rule import Rule
from evidential_pose.core.tasks import Correct, Regress, Task, View
from evidential_pose.core.validate import Validator
from evidential_pose.frames import Frame, Frames
from evidential_pose.geometry.planar import UNMEASURED, mask_of
from evidential_pose.model.file import Model
from evidential_pose.odometry.task import Odometry
from evidential_pose.reasons import Reason


class Seen(NamedTuple):
    """Frames that wait for the network. If the screen passed none, the last two are None."""

    validated: list[Frame | Reason]
    passed: Frames | None
    view: View | None


def task_of(model: Model) -> Task:
    """Return the stages that go around the model's graph."""
    manifest = model.manifest
    if manifest.format_version == 1:
        return Format1(manifest.inputs)
    if manifest.motion:
        return Odometry(manifest.inputs, manifest.motion)
    if manifest.tracking:
        return (Correct if model.graph else Rule)(manifest.inputs, manifest.tracking)
    return Regress(manifest.inputs)


class Stages:
    """The screen, the task, the cross-check and the measurement for filters."""

    def __init__(self, model: Model) -> None:
        self.inputs, self._calibration = model.manifest.inputs, model.calibration
        self.task, self.check = task_of(model), CrossCheck(model.manifest)
        self._fusion = Fusion(model.manifest)
        self._unmeasured = np.diag(UNMEASURED * ~mask_of(self.inputs.axes))
        self.reset()

    def reset(self) -> None:
        """Forget the object."""
        self._validator = Validator(self.inputs)
        self.task.reset()
        self.check.reset()
        self._fusion.reset()

    def see(self, frames: Sequence[Frame]) -> Seen:
        """Take frames as far as the network."""
        validated = list(map(self._validator, frames))
        if not (passed := [frame for frame in validated if isinstance(frame, Frame)]):
            return Seen(validated, None, None)
        columns = Frames.of(passed)
        view = self.task.view(columns)
        if view.refused:
            rows = [row for row, frame in enumerate(validated) if isinstance(frame, Frame)]
            for index, reason in view.refused.items():
                validated[rows[index]] = reason
            if not len(view.places):
                return Seen(validated, None, None)
            columns = Frames.of([frame for frame in validated if isinstance(frame, Frame)])
        return Seen(validated, columns, view)

    def predict(self, seen: Seen, outputs: Arrays) -> Records:
        """Return a prediction for each frame that passed, given the network's outputs."""
        if seen.passed is None or seen.view is None:
            return np.zeros(0, PREDICTION)
        predictions = self.task.predict(seen.view, outputs, self._calibration)
        if not self.inputs.is_relative:
            self.check.amend(seen.passed, predictions)
            self._fusion.weigh(predictions, self.task.settings.fusion_horizon)
        if self.inputs.is_planar:  # The risk is taken from `in_body`, which leaves these out.
            for name in ("covariance", "aleatoric", "twist_covariance"):
                predictions[name] += self._unmeasured
            predictions["fusion_terms"][:, 0] += self._unmeasured
        return predictions


def call_once(engine: Engine, seen: Sequence[Seen], names: Sequence[str]) -> list[Arrays]:
    """Return the network's outputs for each object, from one call with the named inputs."""
    views = [one.view.inputs for one in seen if one.view]
    if len(views) < 2 or not names:
        outputs = engine(views[0]) if views else {}
        return [outputs] * len(seen)
    outputs = engine({name: np.concatenate([view[name] for view in views]) for name in names})
    parts, start = [], 0
    for one in seen:
        rows = slice(start, start := start + len(one.passed or ()))
        parts.append({name: values[rows] for name, values in outputs.items()})
    return parts
