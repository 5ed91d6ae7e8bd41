"""The core that the node, the command line and Python callers share."""

import itertools
from collections.abc import Iterator

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Floats
from evidential_pose.engines import layout, open_engine
from evidential_pose.estimates import Estimate, Estimates
from evidential_pose.frames import Frame, Frames
from evidential_pose.inputs.history import COLUMNS, HISTORY_SIZE
from evidential_pose.inputs.stream import LATE, InputStream
from evidential_pose.model_file import Model
from evidential_pose.settings import TakeoverSettings
from evidential_pose.takeover.assessor import UNUSABLE, Assessor, Verdict
from evidential_pose.takeover.flag import Flag

CHUNK_NUMBERS = 2**18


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
        self.flag = Flag(self.settings)
        self._stream = InputStream(self.model.manifest.inputs)
        self._stamp_ns: int | None = None
        self._latest: Floats | None = None

    def configure(self, settings: TakeoverSettings) -> float | None:
        """Change the thresholds. Return the latest estimate's risk under them, if there is one.

        Stricter thresholds raise the flag at once; only new estimates bring it down.
        """
        self._assessor = Assessor(self.model, settings)
        self.settings = self.flag.settings = settings
        if self._latest is None:
            return None
        risk, cause = self._assessor.assess(self._latest)[0]
        if cause:
            self.flag.raise_for(cause)
        return risk

    def interrupt(self, cause: str) -> None:
        """Raise the flag for a cause outside any frame, such as silence."""
        self._latest = None
        self.flag.raise_for(cause)

    def update(self, frame: Frame) -> Estimate:
        """Take one frame."""
        fault = self._stream.push(frame, self._row[0])
        if not fault:
            results = self.engine(self._row)
            verdict = self._assessor.assess(results)[0]
            if verdict.cause != UNUSABLE:
                self._latest, row = results, results[0]
                reason = self._decide(frame.stamp_ns, verdict.cause)
                total, aleatoric, epistemic = row[layout.COVARIANCES].reshape(3, 6, 6)
                return Estimate(
                    frame.stamp_ns,
                    verdict.risk,
                    reason,
                    self._frame_id or frame.frame_id,
                    row[layout.POSE],
                    total,
                    aleatoric,
                    epistemic,
                )
        return Estimate(frame.stamp_ns, 1.0, self._refuse(fault or UNUSABLE))

    def run(self, frames: Frames) -> Estimates:
        """Take a recording's frames, from a fresh history."""
        return Estimates.joined(self.stream(frames), len(frames))

    def stream(self, frames: Frames) -> Iterator[Estimates]:
        """Do as `run` does, but yield the results in chunks, so that memory stays bounded."""
        self.reset()
        size = int(np.clip(CHUNK_NUMBERS // self._stream.row_size, 8, 1024))
        rows, remaining = np.empty((size, self._stream.row_size)), iter(frames)
        while chunk := list(itertools.islice(remaining, size)):
            yield self._run_chunk(chunk, rows)

    def _run_chunk(self, chunk: list[Frame], rows: Floats) -> Estimates:
        faults = [self._stream.push(frame, row) for frame, row in zip(chunk, rows, strict=False)]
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
                self.flag.raise_for(f"stale: {gap:.3g} s between inputs is above input_timeout")
            elif gap < 0:
                self.flag.raise_for(f"restarted: time went back by {-gap:.3g} s")
        self._stamp_ns = stamp_ns
        if cause:
            self.flag.raise_for(cause)
        else:
            self.flag.count_good()
        return self.flag.reason
