"""Calibrated pose uncertainty and takeover for ROS 2. docs/python.md describes this interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evidential_pose.api import calibrate, evaluate, evaluate_topic, predict, train
    from evidential_pose.errors import EvidentialPoseError
    from evidential_pose.estimates import Estimate, Estimates
    from evidential_pose.frames import Frame, Frames
    from evidential_pose.learning.head.public import EvidentialHead
    from evidential_pose.learning.regressor import fit, fit_many, load_regressor
    from evidential_pose.model.file import Model, load_model
    from evidential_pose.model.inputs import Sources
    from evidential_pose.predictor import Predictor
    from evidential_pose.reasons import action_for
    from evidential_pose.recordings.estimates_file import save_estimates
    from evidential_pose.recordings.inspection import inspect
    from evidential_pose.settings import (
        LineupSettings,
        TakeoverSettings,
        ThesisSettings,
        Tolerance,
        TrainingSettings,
    )
    from evidential_pose.takeover.grasps import rank_grasps

# Names load on first use, so that the node and `--help` import only what they need.
_MODULES = {
    "api": ("calibrate", "evaluate", "evaluate_topic", "predict", "train"),
    "errors": ("EvidentialPoseError",),
    "estimates": ("Estimate", "Estimates"),
    "recordings.estimates_file": ("save_estimates",),
    "frames": ("Frame", "Frames"),
    "model.inputs": ("Sources",),
    "model.file": ("Model", "load_model"),
    "predictor": ("Predictor",),
    "recordings.inspection": ("inspect",),
    "takeover.grasps": ("rank_grasps",),
    "reasons": ("action_for",),
    "learning.regressor": ("fit", "fit_many", "load_regressor"),
    "learning.head.public": ("EvidentialHead",),
    "settings": (
        "LineupSettings",
        "TakeoverSettings",
        "ThesisSettings",
        "Tolerance",
        "TrainingSettings",
    ),
}
__all__ = [
    "Estimate",
    "Estimates",
    "EvidentialHead",
    "EvidentialPoseError",
    "Frame",
    "Frames",
    "LineupSettings",
    "Model",
    "Predictor",
    "Sources",
    "TakeoverSettings",
    "ThesisSettings",
    "Tolerance",
    "TrainingSettings",
    "action_for",
    "calibrate",
    "evaluate",
    "evaluate_topic",
    "fit",
    "fit_many",
    "inspect",
    "load_model",
    "load_regressor",
    "predict",
    "rank_grasps",
    "save_estimates",
    "train",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
