"""Look again, or call a person."""

from evidential_pose.arrays import NS_PER_SECOND
from evidential_pose.reasons import Action, Reason, action_for


class Patience:
    """Follows one flag. Once a person is called, that stands until the flag is down."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Begin to wait anew."""
        self.action: Action = "look_again"
        self._up_since_ns: int | None = None

    def note(self, reason: Reason, patience: float, time_ns: int | None = None) -> Action:
        """Take the flag's reason, and the time if it is known. Return what to do."""
        if not reason:
            self.action, self._up_since_ns = "go", None
            return self.action
        if self.action != "call_person":
            self.action = action_for(reason)
        if time_ns is not None:
            if self._up_since_ns is None or time_ns < self._up_since_ns:
                self._up_since_ns = time_ns
            if time_ns - self._up_since_ns > patience * NS_PER_SECOND:
                self.action = "call_person"
        return self.action
