"""What is in a recording, and how to start training on it."""

import shlex
from array import array
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Ints
from evidential_pose.files import PathLike
from evidential_pose.geometry.tf import ancestors
from evidential_pose.limits import MAX_IMAGE_SIDE
from evidential_pose.messages.transforms import STATIC_TOPIC, TF_MESSAGE
from evidential_pose.model.inputs import IMAGE
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.definitions import has_header, header_stamp
from evidential_pose.recordings.reading import open_container
from evidential_pose.recordings.suggestion import suggested_options
from evidential_pose.recordings.text.folder import DEFAULT_FILES, TextFolder
from evidential_pose.recordings.tf_log import TfLog


def inspect(path: PathLike) -> dict[str, Any]:
    """Return the topics, the TF tree, notes, and a `train` command, as plain data."""
    with closing(open_container(path)) as container:
        found = _of_bag(container) if isinstance(container, Bag) else _of_folder(container)
    topics, tree, options = found
    command = ["evidential-pose", "train", str(path), "--output", "pose.model"]
    return {
        "topics": topics,
        "tf": tree,
        "notes": container.notes,
        "train": None if options is None else shlex.join(command + options),
    }


def _entry(kind: str, arrivals: Ints, stamps: Ints | None) -> dict[str, Any]:
    times = arrivals if stamps is None or not stamps.any() else stamps
    entry: dict[str, Any] = {
        "type": kind,
        "count": len(times),
        "rate": None,
        "start": None,
        "end": None,
    }
    faults = []
    if len(times):
        entry["start"], entry["end"] = (int(t) / NS_PER_SECOND for t in (times.min(), times.max()))
    steps = np.diff(times) / NS_PER_SECOND
    if (steps > 0).any():
        period = float(np.median(steps[steps > 0]))
        entry["rate"] = round(1 / period, 3)
        if stamps is not None and steps.max() > max(10 * period, 0.5):
            faults.append(f"a gap of {steps.max():.3g} s")
    if stamps is not None and len(stamps):
        counts = {"are zero": stamps == 0, "go back": steps < 0, "repeat": steps == 0}
        faults += [f"{rows.sum()} stamps {what}" for what, rows in counts.items() if rows.any()]
        lag = float(np.median(arrivals - times)) / NS_PER_SECOND
        if abs(lag) > 1:
            faults.append(f"stamps are {lag:.6g} s before the log time; the stamps are used")
    return entry | {"faults": faults}


def _of_bag(bag: Bag) -> tuple[dict[str, Any], list[dict[str, Any]], list[str] | None]:
    storage = bag.storage
    arrivals = {name: array("q") for name in storage.topics}
    stamps = {name: array("q") for name in bag.types if has_header(storage.topics[name])}
    for name, time_ns, data in storage.messages(bag.types):
        arrivals[name].append(time_ns)
        if name in stamps:
            stamps[name].append(header_stamp(data, storage.is_ros1) if len(data) >= 12 else 0)
    topics = {
        name: _entry(
            topic.message_type,
            np.array(arrivals[name]),
            np.array(stamps[name]) if name in stamps else None,
        )
        for name, topic in sorted(storage.topics.items())
    }
    tree = TfLog()
    tf_topics = [name for name, kind in bag.types.items() if kind == TF_MESSAGE]
    bag.visit(
        [(name, partial(tree.add, static=name.endswith(STATIC_TOPIC[1:]))) for name in tf_topics]
    )
    links = [
        {
            "parent": tree.parents[name],
            "child": name,
            "static": name in tree.static,
            "count": len(tree.links[name]),
        }
        for name in sorted(tree.parents, key=lambda name: ancestors(tree.parents, name)[::-1])
    ]

    return topics, links, suggested_options(bag, tree)


def _of_folder(folder: TextFolder) -> tuple[dict[str, Any], list[dict[str, Any]], list[str] | None]:
    topics = {}
    for role in DEFAULT_FILES:
        name = folder.default(role, {})
        if name and role == "image":
            stamps = folder.image_files(name)[0]
            topics[name] = _entry(IMAGE, stamps, stamps)
        elif name:
            series = folder.read({role: name}, MAX_IMAGE_SIDE)[role]
            topics[name] = _entry(series.message_type, series.times_ns, series.times_ns)
    if not topics:
        folder.notes.append(f"it has no bag and none of {', '.join(DEFAULT_FILES.values())}")
    missing = [] if folder.default("reference", {}) else ["--reference", "TRUE_POSE"]
    return topics, [], missing if topics else None


def describe(found: dict[str, Any]) -> str:
    """Return the result of `inspect` as text."""
    width = max(map(len, found["topics"]), default=0)
    lines = []
    for name, topic in found["topics"].items():
        rate = f"{topic['rate']:.4g} Hz" if topic["rate"] else ""
        span = f"{topic['start']:.3f} to {topic['end']:.3f} s" if topic["count"] else ""
        lines.append(f"{name:{width}} {topic['count']:8} {rate:>11}  {span}  {topic['type']}")
        lines += [f"{'':{width}}   ! {fault}" for fault in topic["faults"]]
    depths: dict[str, int] = {}
    for link in found["tf"]:
        if link["parent"] not in depths:
            lines.append(f"TF: {link['parent']}")
        depths[link["child"]] = depth = depths.setdefault(link["parent"], 0) + 1
        kind = "static" if link["static"] else f"{link['count']} transforms"
        lines.append(f"    {'  ' * depth}{link['child']} ({kind})")
    lines += [f"Note: {note}" for note in found["notes"]]
    lines.append(
        f"Start from: {found['train']}" if found["train"] else "There is nothing to train on."
    )
    return "\n".join(lines)
