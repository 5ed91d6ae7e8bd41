"""The adapter for model format 1, whose graph holds its own history features and calibration.

The graph maps `rows` (the history, the features, then the pixels) to `results`.
"""

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Arrays, Floats, Records
from evidential_pose.core.prediction import PREDICTION
from evidential_pose.core.tasks import Task, View, own_inputs
from evidential_pose.frames import Frames
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.inputs import InputDescription

WINDOW = 63
RESULT = np.dtype(
    [
        ("pose", "f8", 7),
        *((name, "f8", (6, 6)) for name in ("covariance", "aleatoric", "epistemic", "in_body")),
        ("departure", "f8", 6),
        ("novelty", "f8"),
    ]
)


class Format1(Task):
    """Keeps the window of poses that such a graph takes."""

    def __init__(self, inputs: InputDescription) -> None:
        super().__init__(inputs)
        self._window = np.zeros((WINDOW, 8))  # Newest first: the gap in seconds, then the pose.
        self._count = self._stamp_ns = 0

    def reset(self) -> None:
        self._count = 0

    def view(self, frames: Frames) -> View:
        parts = [
            values.reshape(len(frames), -1) for values in own_inputs(frames, self._inputs).values()
        ]
        if frames.poses is not None:
            parts.insert(
                0, np.array(list(map(self._push, frames.stamps_ns.tolist(), frames.poses)))
            )
        return View({"rows": np.concatenate(parts, 1, dtype=np.float64)}, np.empty(0))

    def _push(self, stamp_ns: int, pose: Floats) -> Floats:
        gap, self._stamp_ns = (stamp_ns - self._stamp_ns) / NS_PER_SECOND, stamp_ns
        if not self._count or not 0 <= gap <= self._inputs.longest_gap:
            self._count, gap = 0, self._inputs.period
        window = self._window
        window[1:] = window[:-1]
        window[0, 0], window[0, 1:] = gap, pose
        if self._count < WINDOW:  # The poses repeat, so that medians see only them.
            self._count += 1
            window[:] = window[np.arange(WINDOW) % self._count]
        window[1:, 1:] = self._symmetry.nearest(window[1:, 1:], pose)
        return np.concatenate([[self._count], window.ravel()])

    def predict(self, view: View, outputs: Arrays, calibration: Calibration) -> Records:
        """Return the graph's results under their names."""
        results = np.ascontiguousarray(outputs["results"]).view(RESULT)[:, 0]
        prediction = np.zeros(len(results), PREDICTION)
        for name in RESULT.names or ():
            prediction[name] = results[name]
        return prediction
