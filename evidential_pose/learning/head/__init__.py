"""The evidential head: its mean, its scale and its evidence, and how each kind is fitted."""
