"""From features to the network's terms."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from evidential_pose.arrays import Arrays, Floats
from evidential_pose.core.assumptions import Assumptions
from evidential_pose.core.engines import Engine
from evidential_pose.core.features import Features
from evidential_pose.errors import ModelError

ArrayT = TypeVar("ArrayT")
SHAPES = {
    "point": (6,),
    **dict.fromkeys(("noise", "evidential", "propagated"), (6, 6)),
    **dict.fromkeys(("novelty", "size", "tail"), (1,)),
}
"""Of one frame's terms. They are checked, because kernels check no bounds."""


@dataclass(frozen=True)
class Terms(Generic[ArrayT]):
    """What the network says of n frames, in float64. Matrices are along the error axes."""

    point: ArrayT
    """A graph gives the (n, 6) step from the anchor."""
    noise: ArrayT
    """The Student-t's scale matrix."""
    evidential: ArrayT
    """The variance of the mean under the last layer's posterior."""
    propagated: ArrayT
    """The variance of the mean under dropout."""
    novelty: ArrayT
    """(n, 1): one over the evidence."""
    size: ArrayT
    """(n, 1): the noise's mean log size."""
    tail: ArrayT
    """(n, 1): one over its degrees of freedom."""


class Network:
    """Runs a model's graph."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.assumptions = engine, Assumptions()
        self._outputs: Arrays | None = None

    def __call__(self, features: Features) -> Terms[Floats]:
        """Return terms that the next call may overwrite."""
        outputs = self.engine(features.inputs)
        if outputs is not self._outputs:  # An engine gives single frames the same arrays each time.
            shapes = {name: (len(features.contexts), *shape) for name, shape in SHAPES.items()}
            if {name: values.shape for name, values in outputs.items()} != shapes:
                raise ModelError("the model's graph does not give the terms of a pose; train anew")
            self._outputs, self._terms = outputs, Terms(**outputs)
        return self._terms


def zero_terms(count: int) -> Terms[Floats]:
    """Return terms to be filled in."""
    return Terms(**{name: np.zeros((count, *shape)) for name, shape in SHAPES.items()})
