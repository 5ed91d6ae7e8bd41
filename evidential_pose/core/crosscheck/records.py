"""The cross-check's state, and what it measures of each frame."""

import numpy as np

HOLD, LINE, PARABOLA, NEAREST = range(4)
"""Ways to expect the next pose. The last takes the nearest of the poses before, and so stays
precise while the input hops between two objects."""
KEPT = 3
"""Poses that a parabola needs."""
MEMORY = 24
"""Frames over which the noise is measured: enough to find its size within a fifth."""
SUDDEN, SETTLED = 3, 8
"""Frames in which the noise is seen to rise at once, and to have fallen again."""
LAG_RATES = (1.0, 1 / 4, 1 / 16)
"""Of the running means of the departure: for a gross lag, a sudden one and a slight one."""

_AXES, _LAGS = ("f8", 6), ("f8", (len(LAG_RATES), 6))
STATE = np.dtype(
    [
        *(
            (name, *_AXES) for name in ("calm", "noise", "loudest", "widest", "unseen", "common")
        ),  # As in `Normal`.
        *(
            (name, *_AXES)
            for name in ("gain_limits", "leap_limits", "burst_limits", "departure_limits")
        ),
        ("lag_limits", *_LAGS),
        *((name, "f8", 2) for name in ("ranges", "quietest", "hop_limits", "stride", "swerve")),
        ("learns", "?"),
        ("learned", "i8"),
        ("outliers", "f8", 2),
        ("is_seen", "?"),
        ("follows_camera", "?"),
        ("is_erratic", "i8", 2),
        ("view_limit", "f8"),
        ("period", "f8"),
        ("seen", "i8"),
        ("poses", "f8", (KEPT, 7)),  # In the fixed frame, newest first.
        ("stamps_ns", "i8", KEPT),
        ("squares", "f8", (4, 6, MEMORY)),  # How far each way was off, as a variance of one pose.
        ("variances", "f8", (4, 6)),  # Their robust means.
        ("remoteness", "f8", (2, MEMORY)),  # From the origin, and from the identity.
        ("lags", *_LAGS),
        ("habits", "f8", 2),  # Of falling back, for position and for rotation.
        ("sweeps", "f8", 2),
        ("hops", "f8", 2),
        ("strays", "i8", 2),  # Whether the output has been dragged off in this hopping.
        *((name, *_AXES) for name in ("last_leap", "last_hop", "dragged")),
        ("output", "f8", 7),  # The last, in the fixed frame.
    ],
    align=True,
)
MEASURES = np.dtype(
    [
        ("noise", *_AXES),  # The variance of the input's white noise. All are along the parent's.
        ("fine", *_AXES),  # The same, less any hopping.
        ("latest", *_AXES),  # That of the last few frames alone.
        ("sudden", *_AXES),  # The larger of that and the first.
        ("leap", *_AXES),  # From where the input was heading to where it is.
        ("step", *_AXES),  # From the input before.
        ("followed", *_AXES),  # From the output before to the output.
        ("departure", *_AXES),
        ("bursts", *_AXES),  # As `leaps`, but beside the fine noise.
        ("gains", *_AXES),  # These four are what `Normal` limits.
        ("leaps", *_AXES),
        ("departures", *_AXES),
        ("lags", *_LAGS),
        ("disagreement", "f8"),  # Of the views, as far as a fault of the camera explains it.
        ("camera_bias", "f8"),  # Metres by which that fault moves the object, if it counts.
        ("hop_counts", "f8", 2),
        ("is_even", "?"),  # The last intervals were alike, so the course was known.
        ("after_gap", "?"),
    ],
    align=True,
)
