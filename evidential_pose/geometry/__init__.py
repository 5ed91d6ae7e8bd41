"""Rotations, poses, symmetry and the TF buffer, without torch."""
