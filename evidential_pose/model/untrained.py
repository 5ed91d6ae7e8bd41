"""The model that needs no recordings. It has no network; `core.rule` stands in for one."""

import numpy as np

from evidential_pose.model.declared import NEVER
from evidential_pose.model.inputs import POSE_STAMPED, InputDescription
from evidential_pose.model.manifest import Caveat, Manifest, Predictive, Summary
from evidential_pose.model.monitoring import Monitoring, in_groups
from evidential_pose.model.tracking import Span, Tracking
from evidential_pose.settings import LineupSettings

NAME = "untrained"
UNITS = (1e-4, 3e-4, 1e-3)
"""Below any estimator's steps, so that the track measures everything by the stream's own noise."""
SPANS = ((6, 1), (24, 1), (64, 1), (64, 8), (2, 1), (2, 1))
"""Sizes and strides. The last two would outlive a move, and are not used."""
FIRST_NOISE = np.repeat([0.002, 0.01], 3) ** 2
"""What is expected of a stream until it has shown its own noise."""
MOVE_LIMIT, JUMP_LIMIT = 20.0, 6.0
"""In the stream's own steps, for the track; and in its standard deviations, for the monitor."""
TAILS = Predictive(dof=4, scale=0.27)
"""About what trained models find for real estimators."""


def untrained_manifest() -> Manifest:
    """Return the manifest. It uses the camera's poses where a stream has them."""
    inputs = InputDescription(
        types={"pose": POSE_STAMPED},
        period=1 / 30,
        longest_gap=12.0,
        frozen_after=10,
        is_untrained=True,
    )
    tracking = Tracking(
        spans=tuple(
            Span(size=size, stride=stride, jitter_power=0, parallax=1) for size, stride in SPANS
        ),
        dof=2,
        jitter_memory=8,
        units=UNITS,
        scatter=tuple(np.sqrt(FIRST_NOISE[1:4])),
        follows_camera=True,
        longest_memory=inputs.longest_gap,
        axes=("ray", "parent"),
        move_limits=(*((MOVE_LIMIT,) * 3,) * 3, (NEVER,) * 3),
        camera_jump_limits=(0.05, 0.1),
    )
    summary = Summary(
        frames=0,
        recordings={},
        choice="a fixed rule",
        caveats=(Caveat.UNTRAINED,),
        constant_covariance=np.diag(FIRST_NOISE).ravel().tolist(),
    )
    return Manifest(
        inputs=inputs,
        lineup=LineupSettings(),
        tracking=tracking,
        graph_inputs=(),
        predictive=TAILS,
        novelty_limit=1,
        monitoring=Monitoring(noise=in_groups(FIRST_NOISE).tolist(), jump_limit=(JUMP_LIMIT,) * 3),
        summary=summary,
    )
