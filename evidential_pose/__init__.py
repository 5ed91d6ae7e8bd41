"""Calibrated pose uncertainty and takeover for ROS 2. docs/python.md describes this interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evidential_pose.api import evaluate, evaluate_topic, predict, train
    from evidential_pose.errors import EvidentialPoseError
    from evidential_pose.estimates import Estimate, Estimates
    from evidential_pose.estimates_file import save_estimates
    from evidential_pose.frames import Frame, Frames
    from evidential_pose.inputs.description import Sources
    from evidential_pose.model_file import Model, load_model
    from evidential_pose.predictor import Predictor
    from evidential_pose.recordings.inspection import inspect
    from evidential_pose.regressor import fit, fit_many
    from evidential_pose.settings import (
        LineupSettings,
        TakeoverSettings,
        ThesisSettings,
        Tolerance,
        TrainingSettings,
    )
    from evidential_pose.takeover.grasps import rank_grasps
    from evidential_pose.takeover.reasons import action_for

# Names load on first use, so that the node and `--help` import only what they need.
_MODULES = {
    "api": ("evaluate", "evaluate_topic", "predict", "train"),
    "errors": ("EvidentialPoseError",),
    "estimates": ("Estimate", "Estimates"),
    "estimates_file": ("save_estimates",),
    "frames": ("Frame", "Frames"),
    "inputs.description": ("Sources",),
    "model_file": ("Model", "load_model"),
    "predictor": ("Predictor",),
    "recordings.inspection": ("inspect",),
    "takeover.grasps": ("rank_grasps",),
    "takeover.reasons": ("action_for",),
    "regressor": ("fit", "fit_many"),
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
    "evaluate",
    "evaluate_topic",
    "fit",
    "fit_many",
    "inspect",
    "load_model",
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
