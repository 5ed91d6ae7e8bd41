"""Guess which topics of a bag a user wants to train on."""

import re

from evidential_pose.geometry.tf import ancestors
from evidential_pose.messages.detections import DETECTIONS, POSE_ARRAY
from evidential_pose.messages.transforms import TF_MESSAGE
from evidential_pose.recordings.bag import REFERENCE_NAMES, Bag
from evidential_pose.recordings.definitions import deserialiser
from evidential_pose.recordings.tf_log import TfLog

CAMERA_NAMES = re.compile(r"(camera|cam|wrist|flange|tcp)[_/]?(pose|odom\w*)$", re.I)


def suggested_options(bag: Bag, tf: TfLog) -> list[str] | None:
    """Return options for `train`, or None if the bag has no input."""
    parents = {
        topic + ":TARGET" * (bag.types[topic] == DETECTIONS): _first_frame_id(bag, topic)
        for topic in sorted(bag.candidates("pose"), key=lambda t: bag.types[t] == POSE_ARRAY)
    }
    tf_topic = min((t for t, kind in bag.types.items() if kind == TF_MESSAGE), key=len, default="")
    moving = [link for link in tf.parents if link not in tf.static]
    for link in sorted(moving, key=lambda link: ancestors(tf.parents, link)[::-1]):
        parents[f"{tf_topic}:{tf.parents[link]}:{link}"] = tf.parents[link]
    references = list(filter(REFERENCE_NAMES.search, parents))
    cameras = [name for name in filter(CAMERA_NAMES.search, parents) if name not in references]
    others = [name for name in parents if name not in references + cameras]
    pose = next(iter(others + cameras), None)
    options = {"--pose": pose, "--features": next(iter(bag.candidates("features")), None)}
    if not any(options.values()):
        options["--image"] = next(iter(bag.candidates("image")), None)
    if not any(options.values()):
        return None
    if pose:
        elsewhere = (name for name in cameras if parents[name] != parents[pose])
        options["--camera"] = _on_tf(tf, tf_topic, parents[pose]) or next(elsewhere, None)
        references.sort(key=lambda name: parents[name] != parents[pose])
        # A reference in another frame is of use only through the camera's pose in that frame.
        ours, theirs = parents[pose], parents[references[0]] if references else ""
        if ours != theirs and theirs in ancestors(tf.parents, ours) and options["--camera"]:
            options["--camera"] = f"{tf_topic}:{theirs}:{ours}"
        elif (
            ours and theirs and ours != theirs and parents.get(options["--camera"] or "") != theirs
        ):
            bag.notes.append(f"{pose} is in {ours!r}, but {references[0]} is in {theirs!r}")
    options["--reference"] = next(iter(references), "TRUE_POSE")
    return [word for option, name in options.items() if name for word in (option, name)]


def _first_frame_id(bag: Bag, topic: str) -> str:
    storage = bag.storage
    read = deserialiser(storage.topics[topic], storage.is_ros1)
    with storage.errors():
        first = next((read(data) for _, _, data in storage.messages([topic])), None)
    return str(first.header.frame_id).lstrip("/") if first else ""


def _on_tf(tf: TfLog, topic: str, frame: str) -> str | None:
    """Return the source of a frame that moves on /tf. `odom` never jumps, as `map` does."""
    line = ancestors(tf.parents, frame)
    line = line[: line.index("odom") + 1] if "odom" in line else line
    return f"{topic}:{line[-1]}:{frame}" if set(line[:-1]) - tf.static else None
