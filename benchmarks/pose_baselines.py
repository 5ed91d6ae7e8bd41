"""The usual methods on pose data, each with our calibration, risk, threshold and flag."""

import copy
from dataclasses import replace

import numpy as np
import torch
from baselines import MEMBERS, GaussianNetwork, pooled
from scipy.signal import lfilter
from smoothers import settings_of

import evidential_pose as ep
from evidential_pose.core.calibration import apply_calibration
from evidential_pose.core.features import Context
from evidential_pose.core.network import Terms
from evidential_pose.core.track.features import axes_of
from evidential_pose.geometry import poses
from evidential_pose.learning.augmentation import augmented_copies
from evidential_pose.learning.crossfit.folds import FOLDS
from evidential_pose.learning.crossfit.optimise import Schedule, optimise
from evidential_pose.learning.dataset import Dataset, Run
from evidential_pose.learning.finish import held_out_picks, results_of, with_risk
from evidential_pose.learning.graph import Encoder
from evidential_pose.learning.held_out import FLOORS, Held, calibrated_on
from evidential_pose.learning.manifolds import Euclidean
from evidential_pose.learning.tasks.correct import DESCRIBED, CorrectTraining
from evidential_pose.model.tracking import Tracking
from evidential_pose.records import zeros
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.criteria import Criteria
from evidential_pose.takeover.flag import Flag

FILTERS = ("median", "kalman", "gtsam")
STEPS = 600
MEMORY, PRIOR = 30, 2.0
"""Frames over which a filter's residuals show its input's noise, and that the usual noise counts
for before them."""
ERRORS = Euclidean(6)
_OUTPUTS = {}


def _terms(point: np.ndarray, noise: np.ndarray, spread: np.ndarray) -> Terms:
    """The spread goes in as the propagated term, whose weight calibration is free to lower."""
    size = np.linalg.slogdet(noise)[1][:, None] / 12
    return Terms(point, noise, 1e-6 * noise, spread, 1e-6 + 0 * size, size, 0 * size)


def _known(runs: list[Run], arrays) -> np.ndarray:
    return np.concatenate([values[run.known] for run, values in zip(runs, arrays, strict=True)])


class Filter:
    """One method, with the setting, the frame and the bias that miss least on some runs."""

    def __init__(self, method: str, runs: list[Run], tracking: Tracking, box: Box) -> None:
        self._method, self._tracking = method, tracking
        truth, axes = _known(runs, [run.truth for run in runs]), _known(runs, map(self._axes, runs))
        errors = _known(runs, [self._errors(run, run.truth, run.given) for run in runs])
        self._usual, median = np.mean(errors**2, 0), np.median(errors, 0)
        self._noise = np.diag((1.48 * np.median(np.abs(errors - median), 0)) ** 2)

        def cost(option: tuple) -> tuple[float, float]:
            found = _known(runs, [self._filtered(run, *option[:2]) for run in runs])
            left = poses.error(truth, found) - axes @ option[2]
            missed = box.misses(poses.in_body(left, found)).mean()
            return round(missed, 3), np.log(np.abs(left) + 1e-6).mean()

        has_camera = runs[0].frames.cameras is not None
        options = [
            (setting, is_fixed, bias)
            for setting in enumerate(settings_of(method))
            for is_fixed in ({has_camera} if method == "gtsam" else {False, has_camera})
            for bias in (0 * median, median)
        ]
        *self._setting, self._bias = min(options, key=cost)
        _OUTPUTS.clear()

    def _axes(self, run: Run) -> np.ndarray:
        return axes_of(run.given, self._tracking.axes, np.array(self._tracking.forward))

    def _errors(self, run: Run, target: np.ndarray, found: np.ndarray) -> np.ndarray:
        return (poses.error(target, found)[:, None] @ self._axes(run))[:, 0]

    def _filtered(self, run: Run, setting: tuple, is_fixed: bool) -> np.ndarray:
        if (key := (self._method, setting[0], is_fixed, run.given.tobytes())) not in _OUTPUTS:
            cameras = run.frames.cameras if is_fixed else poses.IDENTITY + 0 * run.given
            axes = poses.axes(cameras) @ self._axes(run)
            found = setting[1](poses.compose(cameras, run.given), axes @ self._noise @ axes.mT)
            _OUTPUTS[key] = poses.compose(poses.inverse(cameras), found)
        return _OUTPUTS[key]

    def _scatter(self, run: Run, found: np.ndarray) -> np.ndarray:
        """Return the running mean square of the residuals, which a young filter has few of."""
        fading = [1, 1 / MEMORY - 1]
        sums = lfilter([1], fading, self._errors(run, run.given, found) ** 2, 0)
        counts = lfilter([1], fading, np.ones((len(found), 1)), 0)
        prior = PRIOR * (1 - counts / MEMORY)
        return (sums + prior * self._usual) / (counts + prior)

    def __call__(self, runs: list[Run], is_training: bool = True) -> Held:
        """Return the results for the frames with a truth. Each run is a new track."""
        outputs = [self._filtered(run, *self._setting) for run in runs]
        scatter = _known(runs, map(self._scatter, runs, outputs))
        contexts = zeros(Context, len(scatter))
        contexts["anchor"] = _known(runs, outputs)
        contexts["axes"] = _known(runs, map(self._axes, runs))
        noise = scatter[..., None] * np.eye(6) + self._noise / 4
        truth, groups = (_known(runs, [getattr(r, n) for r in runs]) for n in ("truth", "groups"))
        return Held(contexts, _terms(self._bias + 0 * scatter, noise, 1e-6 * noise), truth, groups)


class Ensemble:
    """Networks that get all our track's inputs, and the augmented copies that ours trains on."""

    def __init__(self, dataset: Dataset, tracking: Tracking) -> None:
        torch.manual_seed(0)
        self._tracking = tracking
        self._training = CorrectTraining(dataset, ep.TrainingSettings(), "cpu")
        size = np.median(np.linalg.norm(self._training.baseline()[:, :3], axis=1))
        copies = augmented_copies(dataset.runs, size, np.random.default_rng(0))
        seen, steps = self._training.stepped(tracking, [*dataset.runs, *copies])
        self._encoder, self._unit = Encoder(seen.inputs, DESCRIBED), steps.std(0).astype(float)
        problem = self._training.problem(self._encoder, seen, steps)
        x, y = problem.x, torch.tensor(steps / self._unit).float()
        starts = [GaussianNetwork(ERRORS, x, y) for _ in range(MEMBERS)]
        for start in starts:
            start.x_std += 1e-3
        self._teams = [[copy.deepcopy(start) for _ in range(1 + FOLDS)] for start in starts]
        data, schedule = {"x": x[None, None], "target": y[None, None]}, Schedule(STEPS, 128, 2e-3)
        optimise(self._teams, GaussianNetwork.loss, data, problem.folds[None], schedule, float)

    @torch.no_grad()
    def __call__(self, runs: list[Run], is_training: bool = True) -> Held:
        """Return the same, from the members that have not seen each frame."""
        seen, steps = self._training.stepped(self._tracking, runs)
        problem = self._training.problem(self._encoder, seen, steps)
        folds = problem.folds.numpy() if is_training else np.full(len(steps), FOLDS)
        mean, (noise, spread) = np.zeros(steps.shape), np.zeros((2, len(steps), 6, 6))
        for fold in np.unique(folds):
            rows = folds == fold
            outputs = [team[fold](problem.x[rows]) for team in self._teams]
            mean[rows], noise[rows], spread[rows] = pooled(ERRORS, outputs)
        units = np.outer(self._unit, self._unit)
        terms = _terms(mean * self._unit, noise * units, spread * units)
        return Held(seen.contexts, terms, seen.truth, seen.groups)


class Served:
    """A peer, calibrated on the training runs and given a threshold as `train` does it."""

    def __init__(self, peer: Filter | Ensemble, runs: list[Run], like: ep.Model) -> None:
        held = peer(runs)
        calibration = calibrated_on(held, like.manifest.inputs, FLOORS)[1].calibration
        model = replace(like, calibration=calibration)
        found = apply_calibration(calibration, held.contexts, held.terms)
        model = with_risk(model, results_of(model, found, held))
        self._peer, self._model = peer, replace(model, picks=held_out_picks(model, runs, peer))

    def __call__(self, runs: list[Run], tolerance: ep.Tolerance) -> list[dict[str, np.ndarray]]:
        """Return each run's results. All its frames have a pose and a truth."""
        held, settings = self._peer(runs, False), ep.TakeoverSettings(tolerance=tolerance)
        found = apply_calibration(self._model.calibration, held.contexts, held.terms)
        found["in_body"] = poses.covariance_in_body(found["covariance"], found["pose"])
        found["is_usable"], criteria, results = True, Criteria(self._model, settings), []
        for run in runs:
            own, found = found[: len(run.truth)], found[len(run.truth) :]
            own["age"] = (run.frames.stamps_ns - run.frames.stamps_ns[0]) / 1e9
            own["count"] = 1 + np.arange(len(own))
            flag, verdicts, takeover = Flag(settings), criteria.assess(own), []
            for verdict in verdicts:
                flag.judge(verdict, period=own["age"][-1] / max(len(own) - 1, 1))
                takeover.append(bool(flag.reason))
            results.append(
                {
                    "poses": own["pose"],
                    "covariance": own["covariance"],
                    "risk": np.array([verdict.risk for verdict in verdicts]),
                    "takeover": np.array(takeover),
                }
            )
        return results
