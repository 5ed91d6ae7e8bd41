"""What is fitted once there is a network, in training and in `calibrate` alike. No torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evidential_pose.arrays import Floats
from evidential_pose.core.calibration import apply_calibration
from evidential_pose.core.prediction import Prediction
from evidential_pose.geometry import poses
from evidential_pose.geometry.ellipsoids import ellipsoids
from evidential_pose.learning.calibrate import fit_student_t
from evidential_pose.learning.dataset import Dataset, Run
from evidential_pose.learning.fit_fusion import fusion_gains
from evidential_pose.learning.fit_monitor import fit_monitor, monitored
from evidential_pose.learning.held_out import Held
from evidential_pose.learning.miss_head import fit_miss_head
from evidential_pose.model.file import Model
from evidential_pose.model.holdout import Holdout
from evidential_pose.records import Records, joined

HOLDOUT_ROWS = 4096


def finished(model: Model, dataset: Dataset, held: Held, set_aside: Held | None) -> Model:
    """Return the model with its monitor, and with the risk and the gains of what it then serves."""
    manifest, inputs = model.manifest, model.manifest.inputs
    predictions = apply_calibration(model.calibration, held.contexts, held.terms)
    if not inputs.is_relative:
        monitoring = fit_monitor(manifest, dataset, predictions)
        manifest = manifest.model_copy(update={"monitoring": monitoring})
    # A bias that the reference hides is in no error, so the holdout gets it by drawing.
    seen = manifest.monitoring.model_copy(update={"unseen_bias": (0.0,) * 6})
    bare = replace(model, manifest=manifest.model_copy(update={"monitoring": seen}))
    parts = [_served(bare, dataset.runs, held)]
    if set_aside:
        parts.append(_served(bare, dataset.set_aside, set_aside))
    fitted = _holdout(bare, parts[:1], [held])
    distances = ellipsoids(fitted.parent_errors, _in_parent(fitted), inputs.axes).distances
    predictive = fit_student_t(distances + 1e-12, len(inputs.axes))[0]
    head = fit_miss_head(fitted, predictive, inputs.symmetry())
    changes = {"predictive": predictive.model_copy(update={"head": head})}
    gains = () if inputs.is_relative else fusion_gains(bare.manifest, dataset.runs, parts[0])
    holdout = _holdout(bare, parts, [held, *filter(None, [set_aside])])
    return replace(
        model,
        manifest=manifest.model_copy(update=changes | {"fusion_gains": gains}),
        holdout=holdout.with_bias(np.array(manifest.monitoring.unseen_bias)),
    )


def _served(model: Model, runs: Sequence[Run], held: Held) -> Records[Prediction]:
    predictions = apply_calibration(model.calibration, held.contexts, held.terms)
    if not model.manifest.inputs.is_relative:
        return monitored(model.manifest, runs, predictions)[0]
    predictions["in_body"] = poses.covariance_in_body(
        predictions["covariance"], predictions["pose"]
    )
    return predictions


def _in_parent(holdout: Holdout) -> Floats:
    axes = poses.axes(holdout.poses)
    return np.asarray(axes @ holdout.covariances @ axes.swapaxes(1, 2))


def _holdout(model: Model, parts: list[Records[Prediction]], held: Sequence[Held]) -> Holdout:
    """Return evenly spaced results."""
    every = joined(parts)
    kept = np.linspace(0, len(every) - 1, min(len(every), HOLDOUT_ROWS)).astype(np.int64)
    found, truth = every["pose"][kept], np.concatenate([one.truth for one in held])[kept]
    errors = poses.error(model.manifest.inputs.symmetry().nearest(truth, found), found)
    return Holdout(
        poses=found,
        errors=poses.in_body(errors, found),
        covariances=every["in_body"][kept],
        groups=np.concatenate([one.groups for one in held])[kept],
        stride=len(every) / len(kept),
    )
