"""The usual methods on pose data: as they come, and on our track with our calibration."""

import copy

import numpy as np
import torch
from baselines import MEMBERS, GaussianNetwork, pooled

from evidential_pose import ThesisSettings, TrainingSettings
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.calibrate import calibrate
from evidential_pose.learning.crossfit.folds import FOLDS
from evidential_pose.learning.crossfit.optimise import Schedule, optimise
from evidential_pose.learning.dataset import Dataset, Run
from evidential_pose.learning.graph import Encoder
from evidential_pose.learning.manifolds import SE3, Euclidean
from evidential_pose.learning.tasks.base import Examples
from evidential_pose.learning.tasks.correct import DESCRIBED, FLOORS, CorrectTraining
from evidential_pose.learning.thesis.network import ThesisNetwork
from evidential_pose.model.manifest import GAUSSIAN
from evidential_pose.model.tracking import Tracking
from evidential_pose.runtime.calibration import Calibration, Terms

METHODS = ("ensemble", "dropout", "thesis")
STEPS, SAMPLES = 600, 20
ERRORS = Euclidean(6)


def _raw(examples: Examples) -> torch.Tensor:
    parts = [SE3().embed(torch.tensor(examples.places["anchor"])), examples.inputs.get("features")]
    return torch.cat([part for part in parts if part is not None], 1).float()


@torch.no_grad()
def _moments(method: str, nets: list, x: torch.Tensor) -> tuple[np.ndarray, ...]:
    if method == "thesis":
        terms = nets[0](x)
        return terms.point.numpy(), terms.noise.numpy(), terms.evidential.numpy()
    return pooled(
        ERRORS, [net.train()(x) for net in nets * (SAMPLES if method == "dropout" else 1)]
    )


def run_baseline(
    method: str, on_track: bool, train: Dataset, test: list[Run], tracking: Tracking, seed: int
):
    """Return poses, covariances and the predictive for the test runs.

    On our track, it starts from the track's anchor, sees all its marks, stops where held-out
    recordings say, and is calibrated on them as ours is.
    """
    torch.manual_seed(seed)
    if not on_track:
        tracking = tracking.model_copy(update={"anchor": 0, "axes": ("parent", "parent")})
    training = CorrectTraining(train, TrainingSettings(seed=seed), "cpu")
    (seen, steps), (unseen, _) = (training.seen(tracking, runs) for runs in (train.runs, test))
    encoder = Encoder(seen.inputs, DESCRIBED)
    problem = training.problem(encoder, seen, steps)
    x, x_test = (encoder(e.inputs)[0] if on_track else _raw(e) for e in (seen, unseen))
    x, x_test = ((values - x.mean(0)) / (x.std(0) + 1e-3) for values in (x, x_test))
    unit = steps.std(0).astype(np.float64)
    y, folds = (
        torch.tensor(steps / unit).float(),
        problem.folds if on_track else -1 + 0 * problem.folds,
    )

    def network() -> torch.nn.Module:
        if method == "thesis":
            return ThesisNetwork(Backbone(x.shape[1], 128, 3, 0), ERRORS, ThesisSettings())
        return GaussianNetwork(ERRORS, x, y, 0.1 * (method == "dropout"))

    starts = [network() for _ in range(MEMBERS if method == "ensemble" else 1)]
    teams = [[copy.deepcopy(start) for _ in range(1 + FOLDS * on_track)] for start in starts]
    data = {name: v.expand(len(teams), 1, -1, -1) for name, v in (("x", x), ("target", y))}
    schedule = (
        Schedule(STEPS, 128, 2e-3, 0.1, 3) if on_track else Schedule(STEPS, 256, 1e-3, 0, None)
    )
    optimise(
        teams, type(starts[0]).loss, data, folds.expand(len(teams), -1), schedule, lambda _: None
    )

    def terms_of(member: int, inputs: torch.Tensor) -> Terms:
        mean, aleatoric, epistemic = _moments(method, [team[member] for team in teams], inputs)
        noise, size = (
            aleatoric * np.outer(unit, unit),
            np.linalg.slogdet(aleatoric)[1][:, None] / 12,
        )
        # The spread goes in as the propagated term, whose weight calibration is free to lower.
        spread = epistemic * np.outer(unit, unit)
        return Terms(mean * unit, noise, 0 * noise, spread, 1 + 0 * size, size, 0 * size)

    calibration, predictive = Calibration.neutral(6), GAUSSIAN
    if on_track:
        parts = [vars(terms_of(k, x[folds == k])) for k in range(FOLDS)]
        terms = Terms(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        order = folds.argsort(stable=True).numpy()
        left = steps[order] - terms.point
        calibration, predictive, _ = calibrate(terms, left, seen.groups[order], FLOORS)
    found = calibration.apply(unseen.places, terms_of(-1, x_test), np.zeros(3))
    return found["pose"], found["covariance"], predictive
