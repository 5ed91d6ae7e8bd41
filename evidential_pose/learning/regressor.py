"""Fit and predict on any manifold from arrays. Imports torch."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import BaseModel
from scipy.special import chdtri
from torch import Tensor, nn

from evidential_pose.arrays import Bools, Floats
from evidential_pose.core.calibration import scaled_terms
from evidential_pose.core.engines import resolve_device
from evidential_pose.errors import ModelError, TrainingError
from evidential_pose.files import PathLike, atomic_path
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.learning import manifolds
from evidential_pose.learning.backbone import Backbone
from evidential_pose.learning.calibrate import COVERAGE, calibrate, novelty_limit
from evidential_pose.learning.crossfit.folds import FOLDS, assign_folds, split_into_blocks
from evidential_pose.learning.crossfit.members import CHUNK, Problem, as_arrays, out_of_fold
from evidential_pose.learning.dataset import MIN_FRAMES
from evidential_pose.learning.head.fit_regression import REGRESSION_SHAPE, fit_regression
from evidential_pose.learning.head.means import Regression
from evidential_pose.learning.head.network import EvidentialNetwork
from evidential_pose.learning.head.scale import student_t_loss
from evidential_pose.learning.scaling import Scaling
from evidential_pose.learning.seeding import seeded
from evidential_pose.learning.thesis.fit import THESIS_SHAPE, fit_thesis
from evidential_pose.learning.thesis.network import ThesisNetwork
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.declared import stored_name
from evidential_pose.model.manifest import GAUSSIAN, Predictive
from evidential_pose.settings import ThesisSettings, TrainingSettings

VERSION = 1


@dataclass(frozen=True)
class Prediction:
    """Predictions for n inputs. Matrices are (n, dim, dim) second moments of the error."""

    mean: Floats
    aleatoric: Floats
    epistemic: Floats
    unfamiliar: Bools

    @property
    def covariance(self) -> Floats:
        """The total."""
        return self.aleatoric + self.epistemic


class _Shape(BaseModel):
    """What it takes to build a regressor's network."""

    manifold: str
    inputs: int
    targets: int
    thesis: ThesisSettings | None

    def space(self) -> manifolds.Manifold:
        return manifolds.named(self.manifold, self.targets)

    def network(self) -> Any:
        if self.thesis:
            return ThesisNetwork(Backbone(self.inputs, *THESIS_SHAPE), self.space(), self.thesis)
        backbone = Backbone(self.inputs, *REGRESSION_SHAPE)
        return EvidentialNetwork(backbone, partial(Regression, self.space()))


class Regressor:
    """What `fit` returns."""

    def __init__(self, shape: _Shape, scaling: nn.Module, network: nn.Module) -> None:
        self._shape, self._scaling, self._network = shape, scaling.cpu(), network.cpu().eval()
        self.manifold = manifold = shape.space()
        self._calibration = Calibration.neutral(manifold.dim)
        self._gain = np.ones((manifold.dim, manifold.dim))
        self._novelty_limit = math.inf
        self._predictive = GAUSSIAN
        self.gate = float(chdtri(manifold.dim, 1 - COVERAGE))
        """The squared Mahalanobis distance that holds 95% of the errors."""

    def _calibrate(self, members: Sequence[nn.Module], problem: Problem) -> None:
        problem = Problem(problem.x.cpu(), problem.target.cpu(), problem.folds.cpu())
        found = out_of_fold([member.cpu() for member in members], problem)
        terms, errors = as_arrays(found), self.manifold.minus(problem.target, found.point).numpy()
        self._calibration, self._predictive, _ = calibrate(terms, errors, problem.folds.numpy())
        self._novelty_limit = novelty_limit(terms.novelty)
        # The calibration sizes a Gaussian's 95% region. Here the matrices are to be moments.
        total = np.add(*scaled_terms(self._calibration, terms))
        gain = np.sqrt((errors**2 / total.diagonal(0, 1, 2)).mean(0)).clip(1e-3)
        self._gain = gain[:, None] * gain
        self.gate = float(np.quantile(ellipsoids(errors, total * self._gain).distances, COVERAGE))

    @torch.no_grad()
    def predict(self, x: ArrayLike) -> Prediction:
        """Predict for (n, inputs) or (n,) values."""
        parts = []
        for chunk in _matrix(x, "x", self._shape.inputs).split(CHUNK):
            terms = as_arrays(self._network(self._scaling(chunk).float()))
            both = [
                (m + m.swapaxes(1, 2)) / 2 * self._gain
                for m in scaled_terms(self._calibration, terms)
            ]
            parts.append((terms.point, *both, terms.novelty[:, 0] > self._novelty_limit))
        return Prediction(*map(np.concatenate, zip(*parts, strict=True)))

    def error(self, prediction: Prediction, y: ArrayLike) -> Floats:
        """Return the (n, dim) steps from the predicted means to the targets."""
        targets = _targets(self.manifold, y, len(prediction.mean))
        errors: Floats = self.manifold.minus(targets, torch.from_numpy(prediction.mean)).numpy()
        return errors

    def covers(self, prediction: Prediction, y: ArrayLike) -> Bools:
        """Say which targets lie in their 95% region."""
        return ellipsoids(self.error(prediction, y), prediction.covariance).distances <= self.gate

    def log_likelihood(self, prediction: Prediction, y: ArrayLike) -> Floats:
        """Return the (n,) log density of the targets under the predictive Student-t."""
        errors = torch.from_numpy(self.error(prediction, y))
        shape = torch.from_numpy(prediction.covariance / self._gain * self._predictive.scale)
        tail = errors.new_tensor([1 / self._predictive.dof])
        loss: Floats = student_t_loss(errors, torch.linalg.cholesky(shape), tail).numpy()
        return -loss - self.manifold.dim / 2 * math.log(2 * math.pi)

    def save(self, path: PathLike) -> None:
        """Write a NumPy archive for `load_regressor`. It holds no pickle."""
        manifest = {
            "regressor_version": VERSION,
            "shape": self._shape.model_dump(),
            "predictive": self._predictive.model_dump(),
            "novelty_limit": self._novelty_limit,
            "gate": self.gate,
        }
        arrays = {
            f"calibration.{stored_name(name)}": v for name, v in self._calibration._asdict().items()
        }
        arrays |= {name: values.numpy() for name, values in self._modules().state_dict().items()}
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, manifest=json.dumps(manifest), gain=self._gain, **arrays)

    def _modules(self) -> nn.Module:
        return nn.ModuleDict({"scaling": self._scaling, "network": self._network})


def load_regressor(path: PathLike) -> Regressor:
    """Read what `Regressor.save` wrote."""
    try:
        with Path(path).open("rb") as file:
            arrays = dict(np.load(file, allow_pickle=False))
        manifest = json.loads(str(arrays["manifest"]))
        if manifest["regressor_version"] > VERSION:
            raise ModelError(f"{path} is from a newer release; upgrade evidential_pose")
        shape = _Shape(**manifest["shape"])
        with seeded(0, "cpu"):  # The caller's random numbers stay as they were.
            found = Regressor(
                shape, nn.Identity() if shape.thesis else Scaling(shape.inputs), shape.network()
            )
        modules = found._modules()
        modules.load_state_dict({name: torch.tensor(arrays[name]) for name in modules.state_dict()})
        found._calibration = Calibration(
            *(arrays[f"calibration.{stored_name(n)}"] for n in Calibration._fields)
        )
        found._gain, found._predictive = arrays["gain"], Predictive(**manifest["predictive"])
        found._novelty_limit, found.gate = manifest["novelty_limit"], manifest["gate"]
    except ModelError:
        raise
    except OSError as error:
        raise ModelError(f"cannot read the regressor {path}: {error.strerror or error}") from error
    except Exception as error:  # Damage raises from zip, zlib, JSON and torch alike.
        raise ModelError(f"{path} is damaged, or is not what Regressor.save writes") from error
    return found


def _matrix(values: ArrayLike, name: str, columns: int | None = None) -> Tensor:
    try:
        matrix = np.array(values, np.float64)
    except (TypeError, ValueError) as error:
        raise TrainingError(f"{name} is not an array of numbers: {error}") from error
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or not matrix.size or matrix.shape[1] != (columns or matrix.shape[1]):
        raise TrainingError(
            f"{name} has the shape {matrix.shape}; give (n, {columns or 'columns'})"
        )
    if len(bad := np.flatnonzero(~np.isfinite(matrix).all(1))):
        raise TrainingError(f"row {bad[0]} of {name} is not finite; drop such rows")
    return torch.from_numpy(matrix)


def _targets(manifold: manifolds.Manifold, y: ArrayLike, count: int) -> Tensor:
    given = _matrix(y, "y", manifold.size)
    if len(given) != count:
        raise TrainingError(f"x has {count} rows, but y has {len(given)}")
    # Zeros normalise to zeros; a nudged copy does not.
    if len(bad := ((manifold.normalise(given + 1e-6) - given).norm(dim=1) > 0.05).nonzero()):
        raise TrainingError(f"row {int(bad[0])} of y is not on the manifold; normalise it")
    return manifold.normalise(given)


def fit(
    x: ArrayLike,
    y: ArrayLike,
    manifold: str = "rn",
    settings: TrainingSettings | None = None,
    *,
    groups: ArrayLike | None = None,
    device: str = "auto",
) -> Regressor:
    """Fit (n, inputs) values to n points of rn, s1, s2, se2, so3 or se3.

    Rows are taken as independent. Where they are not, give each row's recording in `groups`.
    """
    return fit_many([(x, y)], manifold, settings, groups=groups, device=device)[0]


def fit_many(
    pairs: Sequence[tuple[ArrayLike, ArrayLike]],
    manifold: str = "rn",
    settings: TrainingSettings | None = None,
    *,
    groups: ArrayLike | None = None,
    device: str = "auto",
) -> list[Regressor]:
    """Fit several (x, y) of one shape side by side, which is faster than one by one."""
    settings, device = settings or TrainingSettings(), resolve_device(device)
    xs = [_matrix(x, "x") for x, _ in pairs]
    if len({x.shape for x in xs}) != 1 or len(xs[0]) < MIN_FRAMES:
        shapes = ", ".join(str(tuple(x.shape)) for x in xs)
        raise TrainingError(
            f"x has the shape {shapes}; give one shape, of {MIN_FRAMES} rows or more"
        )
    count, inputs = xs[0].shape
    thesis = settings.thesis if settings.method == "thesis" else None
    targets = _matrix(pairs[0][1], "y").shape[1]
    shape = _Shape(manifold=manifold, inputs=inputs, targets=targets, thesis=thesis)
    space = shape.space()
    ys = [_targets(space, y, count).to(device) for _, y in pairs]
    with seeded(settings.seed, device):
        if thesis:
            # As published: raw inputs, every row, and no calibration.
            theses = [shape.network().to(device) for _ in xs]
            no_folds = torch.full((count,), -1, device=device)
            problems = [
                Problem(x.float().to(device), y, no_folds) for x, y in zip(xs, ys, strict=True)
            ]
            trained = fit_thesis(theses, problems, settings.effort, lambda _: None)
            return [Regressor(shape, nn.Identity(), team[0]) for team in trained]

        folds = _folds(count, groups).to(device)
        scalings, problems = [Scaling(inputs) for _ in xs], []
        for scaling, x, y in zip(scalings, xs, ys, strict=True):
            scaling.fit(x)
            problems.append(Problem(scaling(x).to(device), y, folds))
        networks = [shape.network().to(device) for _ in xs]
        teams = fit_regression(networks, problems, settings.effort, lambda _: None)
    regressors = []
    for scaling, members, problem in zip(scalings, teams, problems, strict=True):
        regressors.append(Regressor(shape, scaling, members[-1]))
        regressors[-1]._calibrate(members, problem)
    return regressors


def _folds(count: int, groups: ArrayLike | None) -> Tensor:
    if groups is None:
        return torch.randperm(count) % FOLDS
    if np.shape(groups) != (count,):
        raise TrainingError(
            f"groups has the shape {np.shape(groups)}; give one for each of {count} rows"
        )
    labels = np.unique(np.asarray(groups), return_inverse=True)[1]
    order = np.argsort(labels, kind="stable")
    return torch.from_numpy(assign_folds(split_into_blocks(labels[order]))[np.argsort(order)])
