"""The core that the node, the command line and Python callers share."""

import itertools
from collections import deque
from collections.abc import Iterator

import numpy as np

from evidential_pose import layout
from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.engines import open_engine
from evidential_pose.estimates import Estimate, Estimates
from evidential_pose.frames import Frame, Frames
from evidential_pose.inputs.history import COLUMNS, HISTORY_SIZE
from evidential_pose.inputs.stream import LATE, InputStream
from evidential_pose.model_file import Model
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.assessor import UNUSABLE, Assessor, Verdict
from evidential_pose.takeover.flag import Flag

CHUNK_NUMBERS = 2**19


class Predictor:
    """Follows one estimator. `update` frame by frame and `run` in bulk give the same results."""

    def __init__(
        self, model: Model, settings: TakeoverSettings | None = None, device: str = "auto"
    ) -> None:
        self.model = model
        self.settings = settings or TakeoverSettings()
        self.engine = open_engine(model, device)
        self._assessor = Assessor(model, self.settings)
        self._frame_id = model.manifest.inputs.frame_id
        self.reset()
        self._row = np.zeros((1, self._stream.row_size))
        if model.manifest.architecture.takes_pose:
            self._row[0, :HISTORY_SIZE:COLUMNS] = 1  # A count of one, and identity rotations.
        self.engine(self._row)  # The first call allocates, and on a GPU captures the graph.

    def reset(self) -> None:
        """Forget the history, as for a new run."""
        self.flag, self.risk = Flag(self.settings), 1.0
        self._stream = InputStream(self.model.manifest.inputs)
        self._stamp_ns: int | None = None
        # One more than recovery needs, because a jump is judged by the estimate before it too.
        self._recent: deque[Floats] = deque(maxlen=self.settings.recovery_frames + 1)
        self._assessor.reset()

    def configure(self, settings: TakeoverSettings) -> float:
        """Change the thresholds, and judge the latest estimates anew. Return the newest's risk."""
        self._assessor = Assessor(self.model, settings)
        self.settings = self.flag.settings = settings
        self._recent = deque(self._recent, settings.recovery_frames + 1)
        verdicts = self._assessor.assess(np.concatenate(self._recent)) if self._recent else []
        self.flag.reconsider([verdict.cause for verdict in verdicts])
        self.risk = verdicts[-1].risk if verdicts else 1.0
        return self.risk

    def interrupt(self, cause: str) -> None:
        """Raise the flag for a cause outside any frame, such as silence."""
        self._recent.clear()
        self.risk = 1.0
        self.flag.raise_for(cause)

    def update(self, frame: Frame, now_ns: int | None = None) -> Estimate:
        """Take one frame. `max_age` is checked if the present time is given."""
        if fault := self._stream.push(frame, self._row[0]):
            return Estimate(frame.stamp_ns, 1.0, self._refuse(fault))
        results = self.engine(self._row)
        risk, cause = self._assessor.assess(results)[0]
        if cause == UNUSABLE:
            return Estimate(frame.stamp_ns, 1.0, self._refuse(cause))
        self._decide(frame.stamp_ns, cause)
        self._recent.append(results)
        self.risk = risk
        if (
            now_ns is not None
            and (age := (now_ns - frame.stamp_ns) / NS_PER_SECOND) > self.settings.max_age
        ):
            self.interrupt(f"stale: the input was stamped {age:.3g} s ago, which is above max_age")
        frame_id, row = self._frame_id or frame.frame_id, results[0]
        matrices = row[layout.COVARIANCES].reshape(3, 6, 6)
        return Estimate(
            frame.stamp_ns,
            risk,
            self.flag.reason,
            frame_id,
            row[layout.POSE],
            matrices[0],
            matrices[1],
            matrices[2],
        )

    def run(self, frames: Frames) -> Estimates:
        """Take a recording's frames, from a fresh history."""
        return Estimates.joined(self.stream(frames), len(frames))

    def stream(self, frames: Frames) -> Iterator[Estimates]:
        """Do as `run` does, but yield the results in chunks, so that memory stays bounded."""
        self.reset()
        size = int(np.clip(CHUNK_NUMBERS // self._stream.row_size, 8, 2048))
        rows, remaining = np.empty((size, self._stream.row_size)), iter(frames)
        while chunk := list(itertools.islice(remaining, size)):
            yield self._take(chunk, rows)

    def _take(self, chunk: list[Frame], rows: Floats) -> Estimates:
        faults = list(map(self._stream.push, chunk, rows))
        passed = np.flatnonzero([not fault for fault in faults])
        table, risks = np.full((len(chunk), layout.COVARIANCES.stop), np.nan), np.ones(len(chunk))
        verdicts: list[Verdict] = []
        if len(passed):
            results = self.engine(rows[passed])
            verdicts = self._assessor.assess(results)
            usable = [verdict.cause != UNUSABLE for verdict in verdicts]
            table[passed[usable]] = results[usable, : table.shape[1]]
            risks[passed] = [verdict.risk for verdict in verdicts]
        causes = (verdict.cause for verdict in verdicts)
        reasons = [
            self._refuse(fault) if fault else self._decide(frame.stamp_ns, next(causes))
            for frame, fault in zip(chunk, faults, strict=True)
        ]
        stamps = np.array([frame.stamp_ns for frame in chunk])
        frame_ids = [self._frame_id or frame.frame_id for frame in chunk]
        matrices = table[:, layout.COVARIANCES].reshape(-1, 3, 6, 6).swapaxes(0, 1)
        return Estimates(stamps, risks, reasons, frame_ids, table[:, layout.POSE], *matrices)

    def _refuse(self, fault: str) -> str:
        if fault != LATE:  # A straggler says nothing against the newer estimate before it.
            self.interrupt(fault)
        return fault

    def _decide(self, stamp_ns: int, cause: str) -> str:
        if self._stamp_ns is not None:
            gap = (stamp_ns - self._stamp_ns) / NS_PER_SECOND
            if gap > self.settings.input_timeout:
                self.interrupt(f"stale: {gap:.3g} s between inputs is above input_timeout")
            elif gap < 0:
                self.interrupt(f"restarted: time went back by {-gap:.3g} s")
        self._stamp_ns = stamp_ns
        if cause:
            self.flag.raise_for(cause)
        else:
            self.flag.count_good()
        return self.flag.reason
