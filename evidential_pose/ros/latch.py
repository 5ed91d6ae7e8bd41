"""Keep what waits to be acknowledged in a file, so that it outlasts the node."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from evidential_pose.errors import OutputError
from evidential_pose.files import atomic_path
from evidential_pose.runtime.reasons import Kind, Reason
from evidential_pose.takeover.flag import Flag

CRASHED = Reason(Kind.LATCHED, "acknowledge that the node crashed or was killed")


class Kept(BaseModel):
    """What the next node of this name starts with."""

    latched: str = ""
    held: str = ""
    switched_on: bool = False
    """`latch` was set while the node ran, so its start parameters would not bring it back."""


class LatchFile:
    """Belongs to one node name in one domain.

    Listeners take a dead node's silence for a takeover. So while `latch` is on, the file always
    holds one, and only a clean stop takes that back.
    """

    def __init__(self, node_name: str, domain: int, starts_latching: bool) -> None:
        home = Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser()
        name = f"{node_name.strip('/').replace('/', '.')}.json"
        self._path = home / "evidential_pose" / f"domain{domain}" / name
        self._starts_latching = starts_latching
        try:
            self.kept = Kept.model_validate_json(self._path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            self.kept = Kept()
        except (OSError, ValidationError):
            self.kept = Kept(latched=CRASHED)
        self._written = self.kept.latched, self.kept.held, self.kept.switched_on

    def restore(self, flag: Flag, latch: bool) -> None:
        """Put back what waited. A node that is started without `latch` has none."""
        flag.latched, flag.held = Reason.of(self.kept.latched * latch), Reason.of(self.kept.held)

    def keep(self, flag: Flag, latch: bool, running: bool = True) -> None:
        """Write the flag's state, if it has changed."""
        latched = flag.latched or CRASHED * (latch and running)
        switched_on = bool(latched) and not self._starts_latching
        if (state := (latched, flag.held, switched_on)) == self._written:
            return
        try:
            if latched or flag.held:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                kept = Kept(latched=latched, held=flag.held, switched_on=switched_on)
                with atomic_path(self._path) as scratch:
                    scratch.write_text(kept.model_dump_json(), encoding="utf-8")
            else:
                self._path.unlink(missing_ok=True)
        except (OSError, OutputError) as error:
            raise OutputError(
                f"cannot keep the latch in {self._path.parent}; set ROS_HOME to a writable folder"
            ) from error
        self._written = state
