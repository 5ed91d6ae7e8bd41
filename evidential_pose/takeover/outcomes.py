"""Learn from whether accepted grasps worked."""

import math
from typing import NamedTuple

from evidential_pose.reasons import NO_REASON, Kind, Reason

RATE = 0.5
"""One failure lowers the limit on risk by about this, on a log scale. Online conformal risk
control (Feldman et al., Achieving Risk Control in Online Learning Settings) takes any rate."""
STRICTEST = 20.0
ALARM = 9.0
"""The log odds of a fault at which a person is called. Grasps that fail as often as `max_risk`
allows reach it about once in 30,000; at 0.05, four failures in a row do."""


class Outcomes(NamedTuple):
    """What the reports so far add up to."""

    strictness: float = 0.0
    """The limit on a frame's risk is divided by e to this power."""
    evidence: float = 0.0
    """A cumulative sum of the log odds that grasps fail half way between `max_risk` and always."""

    def after(self, success: bool, max_risk: float) -> "Outcomes":
        """Return the state after one more grasp."""
        strictness = self.strictness + RATE * ((not success) - max_risk)
        evidence = self.evidence + math.log(0.5 if success else (1 + max_risk) / (2 * max_risk))
        return Outcomes(
            min(max(strictness, 0.0), STRICTEST),
            self.evidence if self.alarm else max(evidence, 0.0),
        )

    @property
    def alarm(self) -> Reason:
        """The reason to call a person, if there is one."""
        if self.evidence < ALARM:
            return NO_REASON
        return Reason(Kind.FAILING, "too many accepted grasps have failed; check, then acknowledge")
