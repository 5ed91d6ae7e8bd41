"""Fit a head to the poses that depth has confirmed. Held-out recordings say whether it is kept.

It works in standard deviations of the depth's fit. So it inherits what each view leaves free, and
learns only how far that fit and its covariance can be believed, with this sensor and this part.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor, nn

from evidential_pose.arrays import Arrays, Floats, Ints
from evidential_pose.core.network import Terms
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.calibrate import COVERAGE, novelty_limit
from evidential_pose.learning.constant import MIN_STD, fit_constant
from evidential_pose.learning.crossfit.folds import FOLDS, assign_folds
from evidential_pose.learning.crossfit.members import (
    Problem,
    fit_evidence,
    out_of_fold,
    stacked,
    team_of,
    training_rows,
)
from evidential_pose.learning.crossfit.optimise import Schedule, optimise
from evidential_pose.learning.dataset import MIN_FRAMES
from evidential_pose.learning.export_head import export_head
from evidential_pose.learning.head.fit_correction import CHOICE_GAIN
from evidential_pose.learning.head.motion import FIRST_GATE, StepCorrection
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.head.scale import START_DOF, student_t_loss
from evidential_pose.learning.scaling import Scaling
from evidential_pose.model.manifest import Predictive

SHAPE, STEPS, BATCH, BLUR = (32, 2, 0.1), 300, 96, 0.3
"""Width, depth and dropout; the steps, the rows in each, and the noise on each input."""
SAME_SIZE = 0.005
"""A mesh whose size differs by this share is another part, of which the head knows nothing."""
GATES = (0.02, 0.25, 0.5, 0.75, 0.98)
"""Shares of the way from the fit back to what the poses alone say, to start from."""


class Looks(NamedTuple):
    """Confirmed frames that have a truth. Steps lead from the fit, whitened by its covariance."""

    inputs: Arrays
    """`measures` (n, k) with their `variances`, and two (n, 6) steps: `back` to what the poses
    alone say, and the `ray` from the camera, along which a sensor's wrong scale lies.
    Also the part's (n, 1) `log_size`."""
    errors: Floats
    """(n, 6) steps to the truth."""
    allowances: Floats
    """(n, 6, 6) for the sensor's bias. It is added with or without a head."""
    groups: Ints


class _Head(nn.Module):
    """From a look's inputs to a whitened step, its two covariances, and its novelty's excess."""

    def __init__(
        self, scaling: Scaling, network: nn.Module, gain: float, limit: float, log_size: float
    ) -> None:
        super().__init__()
        self.log_size = log_size
        self.scaling, self.network, self.gain, self.limit = scaling, network, gain, limit

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        x, context = _encoded(self.scaling, inputs)
        terms: Terms[Tensor] = self.network(x, **context)
        other_part = ((inputs["log_size"] - self.log_size) / SAME_SIZE).square()
        return {
            "step": terms.point,
            "aleatoric": self.gain * terms.noise,
            "epistemic": self.gain * (terms.evidential + terms.propagated),
            "unfamiliar": terms.novelty + self.limit * (other_part - 1),
        }


def _encoded(scaling: Scaling, inputs: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    measures, back, ray = inputs["measures"], inputs["back"].float(), inputs["ray"].float()
    variance = inputs["variances"].float() * scaling.slope(measures).square()
    return scaling(measures), {"smoothing": back, "motion": ray, "variance": variance}


@torch.no_grad()
def _started(problem: Problem) -> list[EvidentialNetwork]:
    """Return members that begin at the best constant gates, scale and noise of their rows."""
    backbone = Backbone(problem.x.shape[1], *SHAPE)
    network = EvidentialNetwork(backbone, lambda width, _: StepCorrection(width, 6))
    network.evidence.watch(network.used)
    network.blur.fill_(BLUR)
    members, shares = team_of(network, problem), torch.tensor(GATES)[:, None, None]
    for member, rows in training_rows(members, problem.folds):
        own = problem.select(rows)
        rays, left = own.context["motion"], own.target - shares * own.context["smoothing"]
        scales = ((left * rays).sum(2) / rays.square().sum(1)).median(1).values
        left = (left - scales[:, None, None] * rays).unflatten(2, (2, 3))
        best = (left.norm(dim=3) + MIN_STD).log().mean(1).argmin(0)
        member.mean.get_parameter("gates")[0] = shares.flatten()[best].logit() - FIRST_GATE
        member.mean.get_buffer("linear").copy_(scales[best[0]] * torch.eye(6))
        errors = torch.cat([left[best[0], :, 0], left[best[1], :, 1]], 1)
        member.scale.start_from(*fit_constant(errors)[1:], START_DOF)
    return members


def fit_depth_head(looks: Looks, tails: Predictive, effort: float) -> bytes:
    """Return the head's graph, or none if on held-out looks the fit alone does as well."""
    groups = np.unique(looks.groups, return_inverse=True)[1]
    if len(groups) < MIN_FRAMES or groups.max() + 1 < FOLDS:
        return b""
    inputs = {name: torch.from_numpy(values) for name, values in looks.inputs.items()}
    errors, folds = torch.from_numpy(looks.errors), torch.from_numpy(assign_folds(groups))
    scaling = Scaling(inputs["measures"].shape[1])
    scaling.fit(inputs["measures"])
    x, context = _encoded(scaling, inputs)
    problem = Problem(x, errors.float(), folds, context)
    members, schedule = _started(problem), Schedule(round(STEPS * effort), BATCH)
    optimise([members], EvidentialNetwork.loss, *stacked([problem]), schedule, lambda _: None)
    fit_evidence(members, problem)

    held = out_of_fold(members, problem)
    left, total = errors - held.point, held.noise + held.evidential + held.propagated
    distances = (left * torch.linalg.solve(total, left)).sum(1)
    # No threshold is fitted to confirmed poses, so the worst fold sizes the covariance.
    worst = max(float(distances[folds == fold].quantile(COVERAGE)) for fold in range(FOLDS))
    gain = worst / float(chdtri(6, 1 - COVERAGE))

    def loss(errors: Tensor, covariances: Tensor) -> float:
        scatter = tails.scale * (covariances + torch.from_numpy(looks.allowances))
        tail = errors.new_tensor([1 / tails.dof])
        return float(student_t_loss(errors, torch.linalg.cholesky(scatter), tail).mean())

    if not loss(left, gain * total) < loss(errors, torch.eye(6)) - CHOICE_GAIN:
        return b""
    head = _Head(
        scaling,
        members[-1],
        gain,
        novelty_limit(held.novelty.numpy()),
        float(inputs["log_size"][0, 0]),
    )
    return export_head(head, {name: values[:4] for name, values in inputs.items()})
