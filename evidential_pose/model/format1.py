"""Bring the manifests of earlier formats up to date."""

from typing import Any

CAVEATS = {
    "the reference is the still object's own mean pose, so a constant bias cannot be seen "
    "this way": "still",
    "the covariance covers only errors faster than 5 s, not drift": "drift",
}


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest without the description of a torch module, which the graph replaces."""
    summary = manifest["summary"]
    summary = summary | {"caveats": [CAVEATS.get(note, note) for note in summary["caveats"]]}
    kept = {name: value for name, value in manifest.items() if name != "architecture"}
    return kept | {"summary": summary, "graph_inputs": ["rows"]}
