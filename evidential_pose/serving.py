"""What every predictor offers around its own stages."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, TypeVar

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.core.calibration import apply_calibration
from evidential_pose.core.engines import open_engine
from evidential_pose.core.features import Tracker, chunk_size
from evidential_pose.core.network import Network
from evidential_pose.core.prediction import Prediction
from evidential_pose.core.validate import Validator
from evidential_pose.errors import ModelError
from evidential_pose.estimates import Decision, Estimate, Estimates, Stream
from evidential_pose.frames import Frame, Frames
from evidential_pose.geometry.poses import IDENTITY
from evidential_pose.model.file import Model
from evidential_pose.reasons import NO_REASON, Action, Kind, Reason
from evidential_pose.records import Records
from evidential_pose.settings import TakeoverSettings, Tolerance
from evidential_pose.takeover.flag import Flag
from evidential_pose.takeover.supervisor import Answer, Supervisor

Served = tuple[list[Decision], Records[Prediction]]
PredictorT = TypeVar("PredictorT", bound="BasePredictor")


class BasePredictor(ABC):
    """`update` frame by frame and `run` in bulk give the same results."""

    _track: Tracker
    _network: Network

    def __init__(
        self, model: Model, settings: TakeoverSettings | None = None, device: str = "auto"
    ) -> None:
        self.model, self.engine = model, open_engine(model, device)
        self.supervisor = Supervisor(model, settings or TakeoverSettings())
        self._start()
        self._warm_up()
        self._start()

    @abstractmethod
    def _make_stages(self) -> None:
        """Make them anew."""

    @abstractmethod
    def serve(self, frames: Sequence[Frame], stale: Reason = NO_REASON) -> Served:
        """Take frames through the stages. One live frame is a batch of one."""

    def _predict(self, frames: Frames) -> tuple[Records[Any], Records[Prediction]]:
        """Return the contexts of valid frames, and what the model says of them."""
        features = self._track.add(frames)
        terms = self._network(features)
        return features.contexts, apply_calibration(
            self.model.calibration, features.contexts, terms
        )

    def update(
        self, frame: Frame, now_ns: int | None = None, stream: Stream = "pose", waited: float = 0.0
    ) -> Estimate:
        """Take one frame, which has `waited` so many seconds. Given `now_ns`, its age counts."""
        stale = self.supervisor.freshness.of_input(frame.stamp_ns, now_ns, waited)
        decisions, predictions = self.serve([frame], stale)
        if stream == "pose":
            return Estimate.of(decisions[0], predictions)
        return Estimates.of(decisions, predictions).in_stream(stream).row(0)

    def run(self, frames: Frames, stream: Stream = "pose") -> Estimates:
        """Take a recording's frames, as a new run."""
        return Estimates.joined(self.stream(frames, stream), len(frames))

    def stream(self, frames: Frames, stream: Stream = "pose") -> Iterator[Estimates]:
        """Do as `run` does, but yield the results in chunks, so that memory stays bounded."""
        self._start()
        remaining, size = iter(frames), chunk_size(self.model.manifest.inputs)
        while chunk := list(itertools.islice(remaining, size)):
            yield Estimates.of(*self.serve(chunk)).in_stream(stream)

    def sibling(self: PredictorT) -> PredictorT:
        """Return a predictor for another object. It shares the engine and the thresholds."""
        other = copy(self)
        other.supervisor = copy(self.supervisor)
        other._start()
        return other

    @property
    def settings(self) -> TakeoverSettings:
        """Those in force."""
        return self.supervisor.settings

    @property
    def flag(self) -> Flag:
        """The flag as it stands."""
        return self.supervisor.flag

    @property
    def risk(self) -> float:
        """That of the latest estimate, or 1 if there is none."""
        return self.supervisor.risk

    @property
    def action(self) -> Action:
        """What to do about the flag as it stands."""
        return self.supervisor.action()

    def reset(self) -> None:
        """Forget the track, as when the part was picked or swapped. A latched takeover stays."""
        self._validator = Validator(self.model.manifest.inputs)
        self._track.reset()
        self.supervisor.reset()

    def configure(self, settings: TakeoverSettings) -> float:
        """Change the thresholds, and judge the latest estimates anew. Return the newest's risk."""
        self.supervisor.configure(settings)
        return self.risk

    def ask(self, tolerance: Tolerance) -> Answer:
        """Judge the latest estimates under another tolerance. Nothing changes."""
        return self.supervisor.ask(tolerance)

    def report(self, success: bool) -> None:
        """Say whether the last accepted grasp worked."""
        outcomes = self.supervisor.outcomes
        self.supervisor.learn(outcomes.after(success, self.settings.tolerance.max_risk))

    def acknowledge(self) -> bool:
        """Clear what waits for a person, if that brings the flag down. Return whether it does."""
        return self.supervisor.acknowledge()

    def coast(self, seconds: float) -> Reason:
        """Keep the flag down for so long though the object is hidden, or say why not."""
        return self.supervisor.coast(seconds)

    def interrupt(self, cause: str) -> None:
        """Raise the flag for a cause outside any frame, such as silence."""
        self.supervisor.interrupt(Reason.of(cause) or Reason(Kind.OTHER, "interrupted"))

    def _start(self) -> None:
        self._make_stages()
        self.supervisor.start()
        self.reset()

    def _warm_up(self) -> None:
        """The first frame loads the kernels, allocates, and on a GPU captures the graph."""
        manifest, pose = self.model.manifest, [0.0, 0, 1, 0, 0, 0, 1]
        image, features = manifest.inputs.image, [0.0] * len(manifest.inputs.feature_names)
        pixels = image.pattern() if image else None
        frame = Frame(0, pose, features, image=pixels, camera=IDENTITY.tolist())
        known = self._track.add(Frames.of([frame])).inputs
        if unknown := [name for name in manifest.graph_inputs if name not in known]:
            raise ModelError(f"the model takes {unknown[0]}, which this release lacks; upgrade")
        self.update(frame._replace(stamp_ns=round(manifest.inputs.period * NS_PER_SECOND)))
