"""What is in a recording, and how to start training on it."""

import shlex
from array import array
from contextlib import closing
from typing import Any

import numpy as np

from evidential_pose.arrays import NS_PER_SECOND, Ints
from evidential_pose.errors import RecordingError
from evidential_pose.files import PathLike
from evidential_pose.recordings.bag import Bag
from evidential_pose.recordings.definitions import has_header, header_stamp
from evidential_pose.recordings.faults import unit_faults
from evidential_pose.recordings.reading import INPUT_ROLES, open_container
from evidential_pose.recordings.series import Series, period_of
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
        is_bag = isinstance(container, Bag)
        found = _of_bag(container) if isinstance(container, Bag) else _of_folder(container)
        topics, tree, sources = found
        try:
            if pose := sources.get("pose"):
                container.notes += unit_faults(container.read({"pose": pose})["pose"].values)
        except RecordingError as error:
            container.notes.append(str(error))
    named = [(r, name) for r, name in sources.items() if is_bag or name != container.default(r, {})]
    options = [word for role, name in named for word in (f"--{role}", name)]
    training = ["train", str(path), "--output", "pose.model", *options]
    trial = ["predict", "untrained", str(path), "--output", "estimates.csv", *options]
    commands: dict[str, list[str] | None] = dict.fromkeys(("train", "start", "depth"))
    if sources.keys() & INPUT_ROLES and "reference" in sources:
        commands["train"] = commands["start"] = training
        trial = ["evaluate", "untrained", str(path), *options]
    elif sources.keys() & INPUT_ROLES:
        commands["train"] = [*training, "--reference", "TRUE_POSE"]
        commands["start"] = trial if "pose" in sources else None
    if "pose" in sources and (depths := container.candidates("depth")):
        commands["depth"] = [*trial, "--mesh", "MESH", "--depth", depths[0]]
    lines = {key: w and shlex.join(["evidential-pose", *w]) for key, w in commands.items()}
    return {"topics": topics, "tf": tree, "notes": list(dict.fromkeys(container.notes)), **lines}


def _entry(kind: str, arrivals: Ints, stamps: Ints | None) -> dict[str, Any]:
    times = arrivals if stamps is None or not stamps.any() else stamps
    steps, period, faults = np.diff(times) / NS_PER_SECOND, period_of(times), []
    if stamps is not None:
        if period and steps.max() > max(10 * period, 0.5):
            faults.append(f"a gap of {steps.max():.3g} s")
        counts = {"are zero": stamps == 0, "go back": steps < 0, "repeat": steps == 0}
        faults += [f"{rows.sum()} stamps {what}" for what, rows in counts.items() if rows.any()]
        if abs(lag := float(np.median(arrivals - times)) / NS_PER_SECOND) > 1:
            faults.append(f"stamps are {lag:.6g} s before the log time; the stamps are used")
    start, end = (int(f(times)) / NS_PER_SECOND if len(times) else None for f in (np.min, np.max))
    rate = round(1 / period, 3) if period else None
    entry = {"type": kind, "count": len(times), "rate": rate, "start": start, "end": end}
    return entry | {"faults": faults}


def _of_bag(bag: Bag) -> Contents:
    arrivals = {name: array("q") for name in bag.topics}
    stamps = {name: array("q") for name in bag.types if has_header(bag.topics[name])}
    for name, time_ns, data in bag.messages(bag.types):
        arrivals[name].append(time_ns)
        if name in stamps:
            stamps[name].append(header_stamp(data, bag.is_ros1) if len(data) >= 12 else 0)
    topics, trees = {}, bag.tf_logs()
    for name, topic in sorted(bag.topics.items()):
        own = np.array(stamps[name]) if stamps.get(name) else None
        topics[name] = _entry(topic.message_type, np.array(arrivals[name]), own)
    bag.notes += [conflict for tree in trees.values() for conflict in tree.conflicts.values()]
    links = [
        {"parent": parent, "child": name, "static": name in tree.static, "count": tree.count(name)}
        for tree in trees.values()
        for parent, name in tree.links()
    ]
    return topics, links, suggested_sources(bag, *next(iter(trees.items()), ("", TfLog())))


def _of_folder(folder: TextFolder) -> Contents:
    topics, sources = dict[str, Any](), {}
    for role in DEFAULT_FILES:
        if not (name := folder.default(role, {})):
            continue
        if role in ("image", "depth"):
            found = [folder.image_files(name)]
        elif role == "features":
            found = [folder.series(role, name)]
        else:
            found = sorted((folder.series(role, body) for body in folder.bodies(name)), key=_travel)
        topics |= {one.name: _entry(one.message_type, one.times_ns, one.times_ns) for one in found}
        sources[role] = found[-1].name
    sources.pop("depth", None)
    if not topics:
        folder.notes.append(f"it has no bag and none of {', '.join(DEFAULT_FILES.values())}")
    return topics, [], sources


def _travel(series: Series) -> float:
    """The body that moves most is suggested."""
    return float(np.nansum(np.abs(np.diff(series.values[series.values.any(1), :3], axis=0))))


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
