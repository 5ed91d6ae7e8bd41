"""What is fitted once a model can be served, in training and in `calibrate` alike. No torch."""

from evidential_pose.core.calibration import apply_calibration
from evidential_pose.learning.dataset import Dataset
from evidential_pose.learning.fit_fusion import with_fusion
from evidential_pose.learning.fit_normal import with_normal
from evidential_pose.learning.held_out import Held, unseen_in
from evidential_pose.model.file import Model


def finished(model: Model, dataset: Dataset, held: Held) -> Model:
    """Return the model with the cross-check's limits, the filters' gains and any unseen bias."""
    inputs = model.manifest.inputs
    if inputs.is_relative:
        return model
    predictions = apply_calibration(
        model.calibration, held.places, held.terms, inputs.symmetry().free_axis
    )
    model = with_fusion(with_normal(model, dataset.runs), dataset.runs, predictions)
    return model.allowing_for(unseen_in(dataset))
