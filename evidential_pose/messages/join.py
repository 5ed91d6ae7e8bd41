"""Hold frames back for another stream, such as the camera's pose or the depth."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.frames import Frame
from evidential_pose.geometry.tf import TransformBuffer


class Join(ABC):
    """Frames leave in the order in which they came."""

    def __init__(self) -> None:
        self.buffer = TransformBuffer()
        self.waiting: deque[tuple[int, Frame]] = deque()
        """Frames with their times of arrival."""

    def ready(self, now_ns: float) -> Iterator[Frame]:
        """Yield the frames that have what they waited for, or must do without."""
        while self.waiting:
            arrival_ns, frame = self.waiting[0]
            waited = (now_ns - arrival_ns) / NS_PER_SECOND
            if not (joined := frame if frame.fault else self._joined(frame, waited)):
                return
            self.waiting.popleft()
            yield joined

    @abstractmethod
    def _joined(self, frame: Frame, waited: float) -> Frame | None:
        """Return None if, after so many seconds, the frame should wait on."""
