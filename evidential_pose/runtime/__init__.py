"""From a frame to an estimate. The node, `predict` and training share this."""
