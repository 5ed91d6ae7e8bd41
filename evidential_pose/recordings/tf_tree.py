"""Compose a reference from /tf and /tf_static offline, where every link can be interpolated."""

from typing import Any

import numpy as np

from evidential_pose import poses
from evidential_pose.errors import RecordingError
from evidential_pose.messages.parts import transform_part
from evidential_pose.messages.transforms import MAX_GAP, TF_MESSAGE, chain, frame_pair, missing_link
from evidential_pose.recordings.interpolation import interpolate
from evidential_pose.recordings.track import Track, TrackBuilder


class TfTree:
    """Every link of a recording."""

    def __init__(self) -> None:
        self.parents: dict[str, str] = {}
        self.static: set[str] = set()
        self.links: dict[str, TrackBuilder] = {}

    def add(self, arrival_ns: int, message: Any, *, static: bool) -> None:
        """Take a TFMessage."""
        for transform in message.transforms:
            name, part = transform.child_frame_id.lstrip("/"), transform_part(transform)
            self.parents[name] = part.frame_id.lstrip("/")
            if name not in self.links:
                self.links[name] = TrackBuilder(name, TF_MESSAGE)
            self.links[name].add(arrival_ns, part)
            if static:
                self.static.add(name)

    def track(self, name: str, selector: str) -> Track:
        """Return the pair's pose at the stamps of its fastest link; NaN where a link is unknown."""
        parent, child = frame_pair(selector)
        links = chain(self.parents, parent, child)
        if links is None:
            raise RecordingError(f"{name}: {missing_link(self.parents, parent, child)}")
        tracks = {link: self.links[link].build() for link, _ in links}
        moving = [track for link, track in tracks.items() if link not in self.static]
        lead = max(moving or tracks.values(), key=lambda track: len(track.values))
        stamps = lead.times_ns if moving else lead.times_ns[:1]
        result = np.tile(poses.IDENTITY, (len(stamps), 1))
        for link, inverted in links:
            track = tracks[link]
            if link in self.static:
                step = np.tile(track.values[-1], (len(stamps), 1))
            else:
                step = interpolate(track.times_ns, track.values, stamps, MAX_GAP)
            known = poses.is_pose(step) & poses.is_pose(result)
            step = poses.inverse(step[known]) if inverted else step[known]
            result[known], result[~known] = poses.compose(result[known], step), np.nan
        frames = [parent] * len(stamps)
        return Track(
            name, TF_MESSAGE, stamps, stamps, result, frame_ids=frames, is_constant=not moving
        )
