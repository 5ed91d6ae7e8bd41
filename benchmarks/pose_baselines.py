"""The usual methods on pose data, each with our calibration, risk, threshold and flag."""

import copy
from dataclasses import replace
from functools import cache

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
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.crossfit.folds import FOLDS
from evidential_pose.learning.crossfit.optimise import Schedule, optimise
from evidential_pose.learning.dataset import Dataset, Run
from evidential_pose.learning.finish import results_of
from evidential_pose.learning.graph import Encoder
from evidential_pose.learning.held_out import FLOORS, Held, calibrated_on
from evidential_pose.learning.manifolds import Euclidean
from evidential_pose.learning.miss_head import fit_miss_head
from evidential_pose.learning.tasks.correct import DESCRIBED, CorrectTraining
from evidential_pose.learning.thesis.network import ThesisNetwork
from evidential_pose.model.tracking import Tracking
from evidential_pose.records import zeros
from evidential_pose.takeover.box import Box
from evidential_pose.takeover.criteria import Criteria
from evidential_pose.takeover.flag import Flag

FILTERS, NETWORKS = ("median", "kalman", "gtsam"), ("ensemble", "dropout", "thesis")
STEPS, SAMPLES = 600, 20
MEMORY = 30
"""Frames over which a filter's residuals show how noisy its input is."""
ERRORS = Euclidean(6)


def _terms(point: np.ndarray, noise: np.ndarray, spread: np.ndarray) -> Terms:
    """The spread goes in as the propagated term, whose weight calibration is free to lower."""
    size = np.linalg.slogdet(noise)[1][:, None] / 12
    return Terms(point, noise, 1e-6 * noise, spread, 1e-6 + 0 * size, size, 0 * size)


def _running_mean(squares: np.ndarray, first: np.ndarray) -> np.ndarray:
    """A run starts from the input's overall mean square, since a young filter has shown nothing."""
    return lfilter([1 / MEMORY], [1, 1 / MEMORY - 1], squares, 0, first[None])[0]


class Filters:
    """Runs each setting once over all recordings. The input's noise is taken from them all."""

    def __init__(self, runs: list[Run], tracking: Tracking, tolerance: ep.Tolerance) -> None:
        self._runs = [run.select(run.known) for run in runs]
        self._tracking, self._box, self._outputs = tracking, Box(tolerance), cache(self._filtered)
        self._axes = [self._axes_at(run.given) for run in self._runs]
        errors = np.concatenate(list(map(self._errors, range(len(runs)), self._given())))
        self._first = np.mean(errors**2, 0)
        self._noise = np.diag((1.48 * np.median(np.abs(errors - np.median(errors, 0)), 0)) ** 2)

    def _given(self) -> list[np.ndarray]:
        return [run.given for run in self._runs]

    def _axes_at(self, found: np.ndarray) -> np.ndarray:
        return axes_of(found, self._tracking.axes, np.array(self._tracking.forward))

    def _errors(
        self, index: int, found: np.ndarray, target: np.ndarray | None = None
    ) -> np.ndarray:
        target = self._runs[index].truth if target is None else target
        return (poses.error(target, found)[:, None] @ self._axes[index])[:, 0]

    def _filtered(self, method: str) -> list[list[np.ndarray]]:
        """Return each setting's poses for each run, in the camera's frame and in the fixed one."""
        found, has_camera = [], self._runs[0].frames.cameras is not None
        frames = {False, has_camera} if method != "gtsam" else {has_camera}
        for is_fixed in frames:
            for function in settings_of(method):
                found.append([])
                for run, axes in zip(self._runs, self._axes, strict=True):
                    if not len(run.truth):
                        found[-1].append(run.given)
                        continue
                    cameras = run.frames.cameras if is_fixed else poses.IDENTITY + 0 * run.given
                    axes = poses.axes(cameras) @ axes
                    noise = axes @ self._noise @ axes.swapaxes(1, 2)
                    fixed = function(poses.compose(cameras, run.given), noise)
                    found[-1].append(poses.compose(poses.inverse(cameras), fixed))
        return found

    def held(self, method: str, train: list[int], test: list[int]) -> tuple[Held, Held]:
        """Return both sets' results, for the setting and the bias that miss least in training."""

        def of(outputs: list[np.ndarray], bias: np.ndarray, some: list[int]) -> Held:
            contexts = zeros(Context, sum(len(outputs[k]) for k in some))
            contexts["anchor"] = np.concatenate([outputs[k] for k in some])
            contexts["axes"] = np.concatenate([self._axes[k] for k in some])
            squares = [self._errors(k, outputs[k], self._runs[k].given) ** 2 for k in some]
            scatter = np.concatenate([_running_mean(values, self._first) for values in squares])
            noise = scatter[..., None] * np.eye(6) + self._noise / 4
            groups = np.concatenate([np.full(len(outputs[k]), k) for k in some])
            truth = np.concatenate([self._runs[k].truth for k in some])
            return Held(contexts, _terms(bias + 0 * scatter, noise, 1e-6 * noise), truth, groups)

        def cost(option: tuple[list[np.ndarray], np.ndarray]) -> tuple[float, float]:
            outputs, bias = option
            found = np.concatenate([outputs[k] for k in train])
            left = np.concatenate([self._errors(k, outputs[k]) for k in train]) - bias
            axes = np.concatenate([self._axes[k] for k in train])
            in_body = poses.in_body((axes @ left[..., None])[..., 0], found)
            return round(self._box.misses(in_body).mean(), 3), np.log(np.abs(left) + 1e-6).mean()

        given = np.concatenate([self._errors(k, self._runs[k].given) for k in train])
        biases = np.zeros(6), np.median(given, 0)
        best = min(((one, bias) for one in self._outputs(method) for bias in biases), key=cost)
        return of(*best, train), of(*best, test)


@torch.no_grad()
def _moments(method: str, nets: list, x: torch.Tensor) -> tuple[np.ndarray, ...]:
    if method == "thesis":
        terms = nets[0](x)
        return terms.point.numpy(), terms.noise.numpy(), terms.evidential.numpy()
    return pooled(
        ERRORS, [net.train()(x) for net in nets * (SAMPLES if method == "dropout" else 1)]
    )


def on_our_track(
    method: str, train: Dataset, test: list[Run], tracking: Tracking, seed: int
) -> tuple[Held, Held]:
    """Return out-of-fold and test results of networks that get all our track's inputs."""
    torch.manual_seed(seed)
    training = CorrectTraining(train, ep.TrainingSettings(seed=seed), "cpu")
    (seen, steps), (unseen, _) = (training.stepped(tracking, runs) for runs in (train.runs, test))
    encoder = Encoder(seen.inputs, DESCRIBED)
    problem = training.problem(encoder, seen, steps)
    x, x_test = (encoder(e.inputs)[0] for e in (seen, unseen))
    x, x_test = ((values - x.mean(0)) / (x.std(0) + 1e-3) for values in (x, x_test))
    unit = steps.std(0).astype(np.float64)
    y, folds = torch.tensor(steps / unit).float(), problem.folds

    def network() -> torch.nn.Module:
        if method == "thesis":
            return ThesisNetwork(Backbone(x.shape[1], 128, 3, 0), ERRORS, ep.ThesisSettings())
        return GaussianNetwork(ERRORS, x, y, 0.1 * (method == "dropout"))

    starts = [network() for _ in range(MEMBERS if method == "ensemble" else 1)]
    teams = [[copy.deepcopy(start) for _ in range(1 + FOLDS)] for start in starts]
    data = {name: v.expand(len(teams), 1, -1, -1) for name, v in (("x", x), ("target", y))}
    schedule = Schedule(STEPS, 128, 2e-3, 0.1, 3)
    optimise(
        teams, type(starts[0]).loss, data, folds.expand(len(teams), -1), schedule, lambda _: None
    )

    def terms_of(member: int, inputs: torch.Tensor) -> Terms:
        mean, aleatoric, epistemic = _moments(method, [team[member] for team in teams], inputs)
        return _terms(mean * unit, *(v * np.outer(unit, unit) for v in (aleatoric, epistemic)))

    parts, back = (
        [vars(terms_of(k, x[folds == k])) for k in range(FOLDS)],
        folds.argsort(stable=True).argsort(),
    )
    terms = {name: np.concatenate([part[name] for part in parts])[back] for name in parts[0]}
    return (
        Held(seen.contexts, Terms(**terms), seen.truth, seen.groups),
        Held(unseen.contexts, terms_of(-1, x_test), unseen.truth, unseen.groups),
    )


def served(
    train: Held, test: Held, model: ep.Model, tolerance: ep.Tolerance, lengths: list[int]
) -> dict:
    """Calibrate on the first as `train` does, and flag the second's runs of these lengths."""
    inputs, settings = model.manifest.inputs, ep.TakeoverSettings(tolerance=tolerance)
    calibration, predictive, _ = calibrated_on(train, inputs, FLOORS)[1]
    holdout = results_of(model, apply_calibration(calibration, train.contexts, train.terms), train)
    head = fit_miss_head(holdout, predictive, inputs.symmetry())
    changes = {"predictive": predictive.model_copy(update={"head": head})}
    model = replace(
        model, manifest=model.manifest.model_copy(update=changes), holdout=holdout, picks=None
    )
    found = apply_calibration(calibration, test.contexts, test.terms)
    found["in_body"] = poses.covariance_in_body(found["covariance"], found["pose"])
    found["is_usable"], found["age"] = (
        True,
        1e9,
    )  # No monitor and no wait for a first go hold them back.
    verdicts, takeover = Criteria(model, settings).assess(found), []
    for length in lengths:
        flag = Flag(settings)
        for verdict in verdicts[len(takeover) : len(takeover) + length]:
            flag.judge(verdict)
            takeover.append(bool(flag.reason))
    risk = np.array([verdict.risk for verdict in verdicts])
    return {
        "poses": found["pose"],
        "covariance": found["covariance"],
        "risk": risk,
        "takeover": np.array(takeover),
    }
