"""Train copies of a network side by side, each without one fold of the recordings."""
