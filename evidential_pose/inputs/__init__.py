"""From raw frames to rows for the network. Training, `predict` and the node all use this."""
