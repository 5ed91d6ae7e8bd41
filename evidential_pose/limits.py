"""Sizes beyond which input is refused at once. All are well above real use."""

MAX_FEATURES = 4096
MAX_IMAGE_SIDE = 512
"""Pixels, after shrinking."""
MAX_IMAGE_PIXELS = 50_000_000
"""Before shrinking."""
MAX_MODEL_BYTES = 256 * 2**20
"""Unpacked."""
