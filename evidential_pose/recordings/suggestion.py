"""Guess which topics of a bag a user wants to train on."""

import re
from collections import Counter
from itertools import islice

from evidential_pose.frames import pose_fault
from evidential_pose.geometry.tf import ancestors
from evidential_pose.messages.decoders import split_source
from evidential_pose.messages.detections import LAYOUTS, detections_in
from evidential_pose.recordings.bag import REFERENCE_NAMES, Bag
from evidential_pose.recordings.definitions import has_header
from evidential_pose.recordings.tf_log import TfLog

CAMERA_NAMES = re.compile(r"(camera|cam|wrist|flange|tcp)[_/]?(pose|odom\w*)$", re.I)
CAMERA_FRAMES = re.compile(r"optical|camera|(\b|_)cam(\b|[_\d])", re.I)
LOOKED_AT = 1000
"""Messages of an array, in which to find its usual target."""


def suggested_sources(bag: Bag, tf_topic: str, tf: TfLog) -> dict[str, str]:
    """Return a source for each role that the bag seems to fill."""
    parents: dict[str, str] = {}
    for topic in sorted(bag.candidates("pose"), key=bag.rank):
        parents |= _sources_of(bag, topic)
    parents |= {f"{tf_topic}:{up}:{link}": up for up, link in tf.links() if link not in tf.static}
    references = list(filter(REFERENCE_NAMES.search, parents))
    cameras = [name for name in filter(CAMERA_NAMES.search, parents) if name not in references]
    others = [name for name in parents if name not in references + cameras]
    # What moves in a camera's frame, and is no part of the camera, is what the camera sees.
    seen = (n for n in others if CAMERA_FRAMES.search(parents[n]) and not _is_mount(n, tf_topic))
    pose = next(iter([*seen, *others, *cameras]), None)
    options = {"pose": pose, "features": next(iter(bag.candidates("features")), None)}
    if not any(options.values()):
        options["image"] = next(iter(bag.candidates("image")), None)
    if pose:
        options["features"] = options["features"] or _quality_of(bag, pose)
        elsewhere = (name for name in cameras if parents[name] != parents[pose])
        options["camera"] = _on_tf(tf, tf_topic, parents[pose]) or next(elsewhere, None)
        references.sort(key=lambda name: parents[name] != parents[pose])
        # A reference in another frame is of use only through the camera's pose in that frame.
        ours, theirs = parents[pose], parents[references[0]] if references else ""
        if ours != theirs and theirs in ancestors(tf.parents, ours) and options["camera"]:
            options["camera"] = f"{tf_topic}:{theirs}:{ours}"
        elif ours and theirs and ours != theirs and parents.get(options["camera"] or "") != theirs:
            bag.notes.append(f"{pose} is in {ours!r}, but {references[0]} is in {theirs!r}")
        for name in references[1:] if ours == theirs and options["camera"] else ():
            if parents[name] != ours:
                advice = "train on it, so that the errors of the camera's pose are learned too"
                bag.notes.append(f"if {name} is the object in the fixed frame, {advice}")
    options["reference"] = next(iter(references), None)
    return {role: name for role, name in options.items() if name}


def _is_mount(source: str, tf_topic: str) -> bool:
    topic, frames = split_source(source)
    return topic == tf_topic and bool(CAMERA_FRAMES.search(frames.partition(":")[2]))


def _sources_of(bag: Bag, topic: str) -> dict[str, str]:
    """Return the topic, or else its targets from the most often seen, each with its frame."""
    if not has_header(bag.topics[topic]):
        bag.notes.append(f"the bag does not define the type of {topic}; record it as MCAP")
        return {}
    messages = (message for *_, message in islice(bag.decoded([topic]), LOOKED_AT))
    with bag.errors():
        if not (layout := LAYOUTS.get(bag.types[topic])):
            return {topic: next(messages).header.frame_id.lstrip("/")}
        found = Counter(
            (f"{topic}:{one.label}".removesuffix(":"), one.part.frame_id.lstrip("/"))
            for message in messages
            for one in detections_in(message, layout)
            if not (layout.pose and pose_fault(one.part.values))
        )
    return dict(source for source, _ in found.most_common())


def _quality_of(bag: Bag, pose: str) -> str | None:
    """Return the detections that go with a pose: its own, or those of a tag that is on /tf."""
    apart = (t for t, kind in bag.types.items() if kind in LAYOUTS and not LAYOUTS[kind].pose)
    tags = (source for topic in apart for source in _sources_of(bag, topic))
    same = (source for source in tags if re.search(rf"\D{split_source(source)[1]}$", pose))
    return bag.default("features", {"pose": pose}) or next(same, None)


def _on_tf(tf: TfLog, topic: str, frame: str) -> str | None:
    """Return the source of a frame that moves on /tf. `odom` never jumps, as `map` does."""
    line = ancestors(tf.parents, frame)
    line = line[: line.index("odom") + 1] if "odom" in line else line
    return f"{topic}:{line[-1]}:{frame}" if set(line[:-1]) - tf.static else None
