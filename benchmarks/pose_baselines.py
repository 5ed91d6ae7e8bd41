"""The usual methods on pose data: as they come, and with our features and our calibration."""

import copy

import numpy as np
import torch
from baselines import MEMBERS, GaussianNetwork, pooled
from evidential_pose.learning.calibrated import Calibration
from evidential_pose.learning.step import PoseStep

from evidential_pose import ThesisSettings, TrainingSettings
from evidential_pose.geometry import poses
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.calibrate import calibrate
from evidential_pose.learning.crossfit.folds import FOLDS, assign_folds, split_into_blocks
from evidential_pose.learning.crossfit.optimise import Schedule, optimise
from evidential_pose.learning.dataset import Dataset
from evidential_pose.learning.head.network import Terms
from evidential_pose.learning.manifolds import SE3, Euclidean
from evidential_pose.learning.thesis.network import ThesisNetwork
from evidential_pose.model.file import GAUSSIAN

METHODS = ("thesis loss", "MC dropout", "ensemble of 5")
STEPS, SAMPLES = 600, 20
ERRORS = Euclidean(6)


def _inputs(rows: np.ndarray, step: PoseStep, helped: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the inputs, and the axes along which errors are predicted."""
    rows = torch.from_numpy(rows)
    if helped:
        x, _, _, frame, *_ = step.encode(*step.describe(rows))
        return x, frame.double()
    raw = torch.cat(
        [SE3().embed(rows[:, 2:9]), rows[:, rows.shape[1] - step.architecture.features :]], 1
    )
    return raw.float(), torch.eye(6).double().expand(len(rows), 6, 6)


@torch.no_grad()
def _moments(method: str, nets: list, x: torch.Tensor) -> list[torch.Tensor]:
    if method == "thesis loss":
        terms = nets[0](x)
        return [terms.point.double(), terms.noise, terms.evidential]
    outputs = [net.train()(x) for net in nets * (SAMPLES if method == "MC dropout" else 1)]
    return list(map(torch.from_numpy, pooled(ERRORS, outputs)))


def run_baseline(
    method: str, helped: bool, train: Dataset, test_rows: np.ndarray, step: PoseStep, seed: int
):
    """Return poses, covariances and the predictive for the test rows.

    Helped, it gets our history features and error frame, stops where held-out recordings say, and
    is calibrated on them as ours is.
    """
    torch.manual_seed(TrainingSettings(seed=seed).seed)
    (x, frame), (x_test, test_frame) = (
        _inputs(rows, step, helped) for rows in (train.rows, test_rows)
    )
    errors = (torch.from_numpy(poses.error(train.reference, train.rows[:, 2:9]))[:, None] @ frame)[
        :, 0
    ]
    x, x_test = ((values - x.mean(0)) / (x.std(0) + 1e-3) for values in (x, x_test))
    unit = errors.std(0)
    y, groups = (errors / unit).float(), split_into_blocks(train.recordings)
    folds = torch.from_numpy(assign_folds(groups)) if helped else torch.full((len(x),), -1)

    def network() -> torch.nn.Module:
        if method == "thesis loss":
            return ThesisNetwork(Backbone(x.shape[1], 128, 3, 0), ERRORS, ThesisSettings())
        return GaussianNetwork(ERRORS, x, y, 0.1 * (method == "MC dropout"))

    starts = [network() for _ in range(MEMBERS if method == "ensemble of 5" else 1)]
    teams = [[copy.deepcopy(start) for _ in range(1 + FOLDS * helped)] for start in starts]
    data = [values.expand(len(teams), 1, -1, -1) for values in (x, y)]
    schedule = Schedule(STEPS, 128, 2e-3, 0.1, 3) if helped else Schedule(STEPS, 256, 1e-3, 0, None)
    optimise(
        teams, type(starts[0]).loss, data, folds.expand(len(teams), -1), schedule, lambda _: None
    )

    def terms_of(member: int, inputs: torch.Tensor, axes: torch.Tensor) -> Terms:
        mean, aleatoric, epistemic = _moments(method, [team[member] for team in teams], inputs)
        axes, size = axes * unit, (aleatoric.logdet() / 12).float()[:, None]
        noise, spread = (axes @ matrices @ axes.mT for matrices in (aleatoric, epistemic))
        # The spread goes in as the propagated term, whose weight calibration is free to lower.
        return Terms(
            (axes @ mean[..., None])[..., 0], noise, 0 * noise, spread, 1 + 0 * size, size, 0 * size
        )

    calibration, predictive = Calibration(6), GAUSSIAN
    if helped:
        parts = [terms_of(k, x[folds == k], frame[folds == k]) for k in range(FOLDS)]
        order = folds.argsort(stable=True)
        terms = Terms(*(torch.cat(column) for column in list(zip(*parts, strict=True))[:7]))
        left = (frame @ errors[..., None])[order, :, 0] - terms.point
        predictive, _ = calibrate(calibration, terms, left, groups[order])
    terms = terms_of(-1, x_test, test_frame)
    return (
        poses.moved(test_rows[:, 2:9], terms.point.numpy()),
        calibration.total(terms).numpy(),
        predictive,
    )
