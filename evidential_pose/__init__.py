"""Calibrated pose uncertainty and takeover for ROS 2. docs/python.md describes this interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evidential_pose.api import calibrate as calibrate
    from evidential_pose.api import evaluate as evaluate
    from evidential_pose.api import evaluate_topic as evaluate_topic
    from evidential_pose.api import predict as predict
    from evidential_pose.api import train as train
    from evidential_pose.errors import EvidentialPoseError as EvidentialPoseError
    from evidential_pose.estimates import Estimate as Estimate
    from evidential_pose.estimates import Estimates as Estimates
    from evidential_pose.frames import Frame as Frame
    from evidential_pose.frames import Frames as Frames
    from evidential_pose.learning.head.public import EvidentialHead as EvidentialHead
    from evidential_pose.learning.regressor import fit as fit
    from evidential_pose.learning.regressor import fit_many as fit_many
    from evidential_pose.learning.regressor import load_regressor as load_regressor
    from evidential_pose.model.file import Model as Model
    from evidential_pose.model.file import load_model as load_model
    from evidential_pose.model.inputs import Sources as Sources
    from evidential_pose.predictor import Predictor as Predictor
    from evidential_pose.reasons import action_for as action_for
    from evidential_pose.recordings.estimates_file import save_estimates as save_estimates
    from evidential_pose.recordings.inspection import inspect as inspect
    from evidential_pose.settings import LineupSettings as LineupSettings
    from evidential_pose.settings import TakeoverSettings as TakeoverSettings
    from evidential_pose.settings import ThesisSettings as ThesisSettings
    from evidential_pose.settings import Tolerance as Tolerance
    from evidential_pose.settings import TrainingSettings as TrainingSettings
    from evidential_pose.takeover.grasps import rank_grasps as rank_grasps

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
__all__ = [name for names in _MODULES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
