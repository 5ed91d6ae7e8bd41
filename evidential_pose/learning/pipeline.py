"""Train a pose model from recordings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from evidential_pose.arrays import Floats
from evidential_pose.core.features import Tracker, own_inputs
from evidential_pose.core.network import Terms
from evidential_pose.core.track.track import Track
from evidential_pose.errors import TrainingError
from evidential_pose.files import PathLike
from evidential_pose.learning.calibrate import Calibrated, judged, novelty_limit
from evidential_pose.learning.constant import second_moment
from evidential_pose.learning.crossfit.members import as_arrays, out_of_fold
from evidential_pose.learning.crossfit.optimise import Advance, part_of
from evidential_pose.learning.dataset import Dataset, Run
from evidential_pose.learning.depth_looks import with_depth_head
from evidential_pose.learning.export import export_checked
from evidential_pose.learning.export_head import export_head
from evidential_pose.learning.finish import finished
from evidential_pose.learning.graph import VISION_INPUTS, Graph, VisionGraph
from evidential_pose.learning.held_out import Held, calibrated_on
from evidential_pose.learning.seeding import seeded
from evidential_pose.learning.tasks.base import Examples, Fitted, Training
from evidential_pose.learning.tasks.correct import CorrectTraining
from evidential_pose.learning.tasks.odometry import OdometryTraining
from evidential_pose.learning.tasks.regress import RegressTraining
from evidential_pose.learning.vision.fit import fit_vision
from evidential_pose.model.calibration import Calibration
from evidential_pose.model.declared import NEVER
from evidential_pose.model.file import Model
from evidential_pose.model.holdout import NO_HOLDOUT
from evidential_pose.model.inputs import InputDescription
from evidential_pose.model.manifest import Manifest, Summary
from evidential_pose.model.monitoring import Monitoring
from evidential_pose.model.odometry import HORIZON
from evidential_pose.settings import TrainingSettings

SIMPLER_GAIN = 0.03
"""By this share a model must be sharper than the simpler one after it. Less than that is luck."""
TRAININGS: dict[str, type[Training]] = {
    "pose": CorrectTraining,
    "image": RegressTraining,
    "features": RegressTraining,
}
"""By the model's leading input."""


class _Outcome(NamedTuple):
    fitted: Fitted
    held: Held
    calibrated: Calibrated


def train_model(
    dataset: Dataset,
    settings: TrainingSettings,
    device: str,
    advance: Advance,
    backbone: PathLike | nn.Module | None = None,
    triangles: Floats | None = None,
) -> Model:
    """Fit, calibrate and export. With the part's (n, 3, 3) triangles, also fit a head to depth."""
    inputs = dataset.description
    if triangles is not None and (inputs.is_relative or inputs.is_planar):
        raise TrainingError("a robot's poses have no part to fit; leave --mesh out")
    if backbone is None:
        model, graph, example = _trained(dataset, settings, device, advance, triangles)
        return replace(model, graph=export_head(graph, example))
    first = dataset.runs[0]
    with seeded(settings.seed, device):
        vision, dataset = fit_vision(backbone, dataset, settings, device, part_of(advance, 0.7))
    model, graph, example = _trained(dataset, settings, device, part_of(advance, 0.3), triangles)
    if not vision:
        model = replace(model, graph=export_head(graph, example))
        return _with_choice(model, "; the image added nothing")
    raw = own_inputs(first.frames.select(np.flatnonzero(first.known)[[0, 0, 0, 0]]), inputs)
    example = {name: values for name, values in example.items() if name not in VISION_INPUTS}
    example |= {name: torch.as_tensor(raw[name]) for name in vision.encoder.names}
    try:
        content = export_checked(VisionGraph(vision, graph), example)
    except Exception as error:  # The exporter runs the user's code, and may raise anything.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise TrainingError(f"cannot export {inputs.backbone} to ONNX: {cause}") from error
    manifest = model.manifest.model_copy(update={"graph_inputs": tuple(example)})
    model = replace(model, manifest=manifest, graph=content)
    return _with_choice(model, f", behind {inputs.backbone}")


def _with_choice(model: Model, more: str) -> Model:
    """Add to the summary of what training chose."""
    summary = model.manifest.summary
    summary = summary.model_copy(update={"choice": summary.choice + more})
    return replace(model, manifest=model.manifest.model_copy(update={"summary": summary}))


def _trained(
    dataset: Dataset,
    settings: TrainingSettings,
    device: str,
    advance: Advance,
    triangles: Floats | None,
) -> tuple[Model, Graph, dict[str, Tensor]]:
    """Return the model without its graph, then that graph, and some inputs for it."""
    inputs = dataset.description
    kind = OdometryTraining if inputs.is_relative else TRAININGS[next(iter(inputs.types))]
    training = kind(dataset, settings, device)
    with seeded(settings.seed, device):
        options = (training.fit_thesis if settings.method == "thesis" else training.fit)(advance)
    outcomes = [_calibrated(fitted, inputs) for fitted in options]
    sizes = [one.calibrated.size - SIMPLER_GAIN * k for k, one in enumerate(outcomes)]
    fitted, own, calibrated = outcomes[int(np.argmin(sizes))]
    terms = own.terms

    examples, limit = fitted.examples, novelty_limit(terms.novelty)
    if fitted.odometry:  # A new way to move is no fault of the odometry.
        limit = max(limit, 1.0) if inputs.feature_names else NEVER
    constant = second_moment(torch.from_numpy(training.baseline())).numpy()
    calibration = calibrated.calibration
    if fitted.tracking:
        bias = np.median(terms.point - examples.contexts["given"], 0)
        calibration = calibration._replace(usual_residual=bias)
    if fitted.calibrated:
        # Odometry's constant is that of a sum, and its terms are those of one step.
        fallback = constant / limit * (min(inputs.period / HORIZON, 1) if fitted.odometry else 1)
        calibration = calibration._replace(familiar=np.array([limit]), fallback=fallback)

    graph = Graph(fitted.encoder, fitted.members[-1], fitted.to_step).eval()

    def hold_out(runs: Sequence[Run]) -> Held:
        track = Track(fitted.tracking, inputs) if fitted.tracking else Tracker(inputs)
        some = training.examples(track, runs)
        found = out_of_fold(fitted.members, training.problem(fitted.encoder, some, some.truth))
        return _held(fitted, some, found, inputs)

    manifest = Manifest(
        inputs=inputs,
        lineup=settings.lineup,
        tracking=fitted.tracking,
        odometry=fitted.odometry,
        graph_inputs=tuple(fitted.encoder.names),
        predictive=calibrated.predictive,
        novelty_limit=limit,
        monitoring=Monitoring(motion=settings.motion, pose_of=settings.pose_of, noise=(1, 1, 1)),
        summary=Summary(
            frames=len(examples.truth),
            recordings=dataset.names,
            choice=fitted.choice,
            caveats=dataset.caveats,
            constant_covariance=tuple(constant.ravel().tolist()),
        ),
    )
    example = {name: examples.inputs[name][:4].cpu().clone() for name in manifest.graph_inputs}
    model = finished(Model(manifest, b"", calibration, NO_HOLDOUT), dataset, own, hold_out)
    if triangles is not None:
        with seeded(settings.seed, "cpu"):
            model = with_depth_head(model, triangles, dataset.runs, hold_out, settings.effort)
        said = "a head on the depth's fit" if model.depth_graph else "the depth's fit as it is"
        model = _with_choice(model, f", and {said}")
    return model, graph.cpu(), example


def _calibrated(fitted: Fitted, inputs: InputDescription) -> _Outcome:
    held = _held(fitted, fitted.examples, out_of_fold(fitted.members, fitted.problem), inputs)
    if not fitted.calibrated:
        neutral = Calibration.neutral(6)
        return _Outcome(fitted, held, judged(neutral, held.terms, held.errors(), inputs.axes))
    return _Outcome(fitted, *calibrated_on(held, inputs, fitted.floors))


def _held(
    fitted: Fitted, examples: Examples, found: Terms[Tensor], inputs: InputDescription
) -> Held:
    if inputs.backbone:  # The last member has more evidence, but a frozen backbone's errors stay.
        shares = fitted.problem.folds.bincount() / len(fitted.problem.folds)
        found = replace(found, evidential=found.evidential * (1 - shares.square().sum()))
    terms = as_arrays(replace(found, point=fitted.to_step(found.point)))
    return Held(examples.contexts, terms, examples.truth, examples.groups)
