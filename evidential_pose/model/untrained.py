"""The model that needs no recordings. It has no network; `core.rule` stands in for one."""

import numpy as np

from evidential_pose.model.inputs import POSE_STAMPED, InputDescription
from evidential_pose.model.manifest import Caveat, Manifest, Predictive, Summary
from evidential_pose.model.normal import LAG_SHARES, LEAST_HOPS, NEVER, Normal
from evidential_pose.model.tracking import Span, Tracking
from evidential_pose.settings import LineupSettings

NAME = "untrained"
UNITS = (1e-4, 3e-4, 1e-3)
"""Below any estimator's steps, so that the track measures everything by the stream's own noise."""
SPANS = ((6, 1), (24, 1), (64, 1), (64, 8), (2, 1), (2, 1))
"""Sizes and strides. The last two would outlive a move, and are not used."""
FIRST_NOISE = np.repeat([0.002, 0.01], 3) ** 2
"""What the cross-check expects of a stream until it has learned better."""
LIMIT, MOVE_LIMIT, GAIN_LIMIT = 5.0, 20.0, 30.0
"""In the stream's own standard deviations: for the cross-check, and for a move. And its gain."""
VIEW_LIMIT = 30.0
"""Nothing says how well this estimator's views agree, so only a gross fault is named."""
TAILS = Predictive(dof=4, scale=0.27)
"""About what trained models find for real estimators."""


def untrained_manifest(has_camera: bool) -> Manifest:
    """Return the manifest, for a stream with or without the camera's poses."""
    inputs = InputDescription(
        types={"pose": POSE_STAMPED},
        camera_type=POSE_STAMPED * has_camera,
        period=1 / 30,
        longest_gap=3.0,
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
        follows_camera=has_camera,
        longest_memory=inputs.longest_gap,
        axes=("ray", "parent"),
        move_limits=(*((MOVE_LIMIT,) * 3,) * 3, (NEVER,) * 3),
        camera_jump_limits=(0.05, 0.1),
    )
    normal = Normal(
        calm=FIRST_NOISE.tolist(),
        noise=FIRST_NOISE.tolist(),
        loudest=FIRST_NOISE.tolist(),
        leap_limits=(LIMIT,) * 6,
        burst_limits=(LIMIT,) * 6,
        departure_limits=(LIMIT,) * 6,
        quietest=(0, 0),
        stride=(0, 0),
        swerve=(0, 0),
        gain_limits=(GAIN_LIMIT,) * 6,
        widest=(NEVER,) * 6,
        lag_limits=np.outer(LAG_SHARES, (LIMIT,) * 6).tolist(),
        hop_limits=(LEAST_HOPS, LEAST_HOPS),
        view_limit=VIEW_LIMIT,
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
        normal=normal,
        summary=summary,
    )
