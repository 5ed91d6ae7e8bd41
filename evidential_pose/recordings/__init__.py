"""Bags and text folders, read into frames and a reference."""

from evidential_pose.recordings.reading import read_recording
from evidential_pose.recordings.recording import Recording

__all__ = ["Recording", "read_recording"]
