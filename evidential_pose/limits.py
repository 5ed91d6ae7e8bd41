"""Bounds beyond which input is refused. All are well outside real use."""

MAX_FEATURES = 4096
MAX_IMAGE_SIDE = 512
"""Pixels, as a network sees them."""
MAX_CROPPED_SIDE = 1280
"""Of an image that a crop is cut from. A larger one is shrunk first."""
MAX_IMAGE_PIXELS = 50_000_000
"""Before shrinking."""
MAX_MODEL_BYTES = 2**30
"""Unpacked."""
MAX_TEXT_BYTES = 2**30
MAX_STAMP_NS = 2**31 * 10**9
"""A ROS stamp stays under this."""
MAX_POSITION = 1e8
"""Metres: above any Earth-fixed coordinate."""
MAX_FEATURE = 1e19
"""The square of anything larger overflows float32."""
QUATERNION_SLACK = 0.05
"""How far from 1 a quaternion's length may be: room for two decimals."""
NEAR_ORIGIN = 0.1
"""Metres. From further away, a position of exactly 0 is how an estimator says `lost`."""
LOOP_NS = 1_000_000_000
"""A stamp further back than this is a new start, not a late message."""
