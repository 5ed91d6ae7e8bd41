"""The adapter for model format 1, whose graph holds its own history features and calibration.

The graph maps `rows` (the history, the features, then the pixels) to `results`.
"""

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.core.engines import Engine
from evidential_pose.core.features import Features, Tracker
from evidential_pose.core.network import Network, Terms, zero_terms
from evidential_pose.frames import Frames
from evidential_pose.geometry import poses
from evidential_pose.geometry.symmetry import SymmetryGroup
from evidential_pose.model.inputs import InputDescription
from evidential_pose.records import Floats6, Floats7, Matrix6, dtype_of

WINDOW = 63


class Result:
    """A row of `results`."""

    pose: Floats7
    covariance: Matrix6
    aleatoric: Matrix6
    epistemic: Matrix6
    in_body: Matrix6
    residual: Floats6  # From the input to the pose, less the bias, along the object's axes.
    novelty: float


class Window(Tracker):
    """Keeps the poses that such a graph takes."""

    def __init__(self, inputs: InputDescription) -> None:
        super().__init__(inputs)
        self._symmetry = inputs.symmetry()
        self._window = np.zeros((WINDOW, 8))  # Newest first: the gap in seconds, then the pose.
        self._count = self._stamp_ns = 0

    def reset(self) -> None:
        self._count = 0

    def add(self, frames: Frames) -> Features:
        inputs, contexts = super().add(frames)
        parts = [values.reshape(len(frames), -1) for values in inputs.values()]
        if frames.poses is not None:
            history = map(self._push, frames.stamps_ns.tolist(), frames.poses)
            parts.insert(0, np.array(list(history)))
        contexts["has_input"] = frames.poses is not None
        return Features({"rows": np.concatenate(parts, 1, dtype=np.float64)}, contexts)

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


class Format1Network(Network):
    """Gives the graph's finished pose as an anchor, from which there is no step."""

    def __init__(self, engine: Engine, symmetry: SymmetryGroup) -> None:
        super().__init__(engine)
        self._symmetry = symmetry

    def __call__(self, features: Features) -> Terms[Floats]:
        rows = np.ascontiguousarray(self.engine(features.inputs)["results"])
        results, contexts = rows.view(dtype_of(Result))[:, 0], features.contexts
        contexts["anchor"] = pose = results["pose"]
        contexts["given"] = -(poses.axes(pose) @ results["residual"][..., None])[..., 0]
        terms = zero_terms(len(results))
        terms.noise[:] = results["aleatoric"] - self._symmetry.free_covariance(pose)
        terms.evidential[:], terms.novelty[:, 0] = results["epistemic"], results["novelty"]
        return terms
