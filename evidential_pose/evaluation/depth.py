"""What the depth said of some recordings, for their report."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from evidential_pose.arrays import Bools
from evidential_pose.estimates import Estimates
from evidential_pose.evaluation.evaluation import Findings
from evidential_pose.evaluation.verdict import Verdict
from evidential_pose.reasons import Kind

SHARES = ("supported", "hidden", "seen_through")


class DepthTally:
    """Counts while the estimates pass on to be scored."""

    def __init__(self) -> None:
        self._poses = self._checked = self._confirmed = self._contradicted = 0
        self._shares, self._fault = np.zeros(3), ""
        self._accepted = self._unconfirmed = 0
        """In recordings whose reference is the depth: all accepted, and those without a truth."""

    def count(self, chunks: Iterable[Estimates], unconfirmed: Bools | None) -> Iterator[Estimates]:
        """Yield a recording's estimates. See `Recording` for `unconfirmed`."""
        start = 0
        for chunk in chunks:
            shares = chunk.depth_shares[np.isfinite(chunk.depth_shares[:, 0])]
            self._poses += int(chunk.answered.sum())
            self._checked, self._shares = self._checked + len(shares), self._shares + shares.sum(0)
            self._confirmed += int(chunk.is_confirmed.sum())
            self._contradicted += int(chunk.is_contradicted.sum())
            self._fault = next((r for r in chunk.reasons if r.kind is Kind.DEPTH), self._fault)
            if unconfirmed is not None:
                rows = slice(start, start := start + len(chunk.risk))
                self._accepted += int((~chunk.takeover).sum())
                self._unconfirmed += int((~chunk.takeover & unconfirmed[rows]).sum())
            yield chunk

    def added_to(self, findings: Findings) -> Findings:
        """Return the findings with what was counted."""
        (grade, headline, points), figures = findings.verdict, dict(findings.figures)
        if self._checked:
            depth = figures["depth"] = {
                "checked": self._checked / self._poses,
                "confirmed": self._confirmed / self._poses,
                "contradicted": self._contradicted / self._poses,
                **dict(zip(SHARES, (self._shares / self._checked).tolist(), strict=True)),
            }
            text = (
                "{checked:.1%} of poses have depth; {confirmed:.1%} are confirmed and "
                "{contradicted:.1%} contradicted. Of the part's near side, {supported:.0%} is "
                "supported, {hidden:.0%} hidden and {seen_through:.0%} seen through."
            )
            points = [*points, text.format(**depth), *[f"{self._fault}."] * bool(self._fault)]
        if self._accepted:
            share = self._unconfirmed / self._accepted
            worst = share + (1 - share) * figures["missed_when_accepted"]
            figures["missed_when_accepted_at_worst"] = worst
            text = f"The depth could not confirm {share:.1%} of the accepted frames"
            points = [*points, f"{text}. If those all miss, {worst:.1%} of the accepted do."]
            if grade == "good" and worst > findings.tolerance.max_risk:
                grade, headline = "caution", "Not verified: it accepts what the depth leaves open."
        return replace(findings, verdict=Verdict(grade, headline, points), figures=figures)
