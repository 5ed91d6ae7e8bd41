"""What is in a recording, and how to start training on it."""

import shlex
from array import array
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.files import PathLike
from evidential_pose.geometry.tf import ancestors
from evidential_pose.limits import MAX_IMAGE_SIDE
from evidential_pose.messages.transforms import TF_MESSAGE
from evidential_pose.model.inputs import IMAGE
from evidential_pose.recordings.alignment.faults import unit_faults
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.definitions import has_header, header_stamp
from evidential_pose.recordings.depth import depth_sources
from evidential_pose.recordings.reading import INPUT_ROLES, open_container
from evidential_pose.recordings.suggestion import suggested_sources
from evidential_pose.recordings.text.folder import DEFAULT_FILES, TextFolder
from evidential_pose.recordings.tf_log import TfLog

Contents = tuple[dict[str, Any], list[dict[str, Any]], dict[str, str]]
"""The topics, the TF tree, and a source for each role."""


def inspect(path: PathLike) -> dict[str, Any]:
    """Return the topics, the TF tree, notes and commands, as plain data.

    `start` runs as it is. `train` has TRUE_POSE where the recording has no reference. `depth`, if
    it has depth images, has MESH for the part's mesh.
    """
    with closing(open_container(path)) as container:
        found = _of_bag(container) if isinstance(container, Bag) else _of_folder(container)
        topics, tree, sources = found
        if "pose" in sources:
            container.notes += _faults_of(container, sources["pose"])
        sources.pop("depth", None)
        depths = depth_sources(container)[:1] * ("pose" in sources)
        named = [
            word
            for role, name in sources.items()
            if isinstance(container, Bag) or name != container.default(role, {})
            for word in (f"--{role}", name)
        ]
    train = start = None
    if sources.keys() & INPUT_ROLES:
        train = start = _command("train", str(path), "--output", "pose.model", *named)
    if train and "reference" not in sources:
        predict = _command("predict", "untrained", str(path), "--output", "estimates.csv", *named)
        train, start = f"{train} --reference TRUE_POSE", predict if "pose" in sources else None
    notes = list(dict.fromkeys(container.notes))
    commands = {"train": train, "start": start, "depth": None}
    for depth in depths:
        job = ["evaluate"] if "reference" in sources else ["predict", "--output", "estimates.csv"]
        mesh = "--mesh", "MESH", "--depth", depth
        commands["depth"] = _command(job[0], "untrained", str(path), *job[1:], *named, *mesh)
    return {"topics": topics, "tf": tree, "notes": notes, **commands}


def _command(*words: str) -> str:
    return shlex.join(["evidential-pose", *words])


def _faults_of(container: Bag | TextFolder, pose: str) -> list[str]:
    try:
        return unit_faults(container.read({"pose": pose}, MAX_IMAGE_SIDE)["pose"].values)
    except RecordingError as error:
        return [str(error)]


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


def _of_bag(bag: Bag) -> Contents:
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
    tf_topics = sorted((name for name, kind in bag.types.items() if kind == TF_MESSAGE), key=len)
    moving = [name for name in tf_topics if not name.endswith("_static")]
    trees = [_tree(bag, name) for name in moving or tf_topics] or [TfLog()]
    links = [
        {
            "parent": tree.parents[name],
            "child": name,
            "static": name in tree.static,
            "count": tree.count(name),
        }
        for tree in trees
        for name in sorted(tree.parents, key=lambda name: ancestors(tree.parents, name)[::-1])
    ]
    return topics, links, suggested_sources(bag, trees[0], next(iter(moving), ""))


def _tree(bag: Bag, topic: str) -> TfLog:
    """Robots in namespaces may use the same frames, so each topic has a tree of its own."""
    tree, names = TfLog(), {topic, bag.static_topic(topic) or topic}
    bag.visit([(name, partial(tree.add, static=name.endswith("_static"))) for name in names])
    bag.notes += tree.conflicts.values()
    return tree


def _of_folder(folder: TextFolder) -> Contents:
    topics, sources = {}, {}
    for role in DEFAULT_FILES:
        if not (name := folder.default(role, {})):
            continue
        if role in ("image", "depth"):
            stamps, sources[role] = folder.image_files(name)[0], name
            topics[name] = _entry(IMAGE, stamps, stamps)
            continue
        spreads = {}
        for source in [name] if role == "features" else folder.bodies(name):
            series = folder.read({role: source}, MAX_IMAGE_SIDE)[role]
            topics[source] = _entry(series.message_type, series.times_ns, series.times_ns)
            seen = series.values[series.values.any(1), :3]
            spreads[source] = np.nansum(np.abs(np.diff(seen, axis=0)))
        sources[role] = max(spreads, key=spreads.__getitem__)  # The body that moves most.
    if not topics:
        folder.notes.append(f"it has no bag and none of {', '.join(DEFAULT_FILES.values())}")
    return topics, [], sources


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
    if found["train"] != found["start"]:
        lines.append("To train, name the true pose with --reference, or still:CAMERA_POSE.")
    if found["depth"]:
        lines.append(f"With the part's mesh, depth needs no training: {found['depth']}")
    if found["start"]:
        lines.append(f"Start from: {found['start']}")
    elif not found["train"]:
        lines.append("There is nothing to train on.")
    return "\n".join(lines)
