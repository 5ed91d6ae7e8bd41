"""Keep what waits for a person in a file, so that it outlasts the node."""

import os
from pathlib import Path

from pydantic import BaseModel, ValidationError

from evidential_pose.errors import OutputError
from evidential_pose.files import atomic_path
from evidential_pose.predictor import Predictor
from evidential_pose.reasons import Kind, Reason
from evidential_pose.takeover.outcomes import Outcomes

CRASHED = Reason(Kind.LATCHED, "acknowledge that the node crashed or was killed")


class Kept(BaseModel):
    """What the next node of this name starts with."""

    latched: str = ""
    held: str = ""
    switched_on: bool = False
    """`latch` was set while the node ran, so its start parameters would not bring it back."""
    outcomes: dict[str, Outcomes] = {}
    """By the fingerprint of the model that they were reported for."""


class StateFile:
    """Belongs to one name in one domain.

    Listeners take a dead node's silence for a takeover. So while `latch` is on, the file always
    holds one, and only a clean stop takes that back.
    """

    def __init__(self, name: str, domain: int, starts_latching: bool) -> None:
        home = Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser()
        file = f"{name.strip('/').replace('/', '.')}.json"
        self._path = home / "evidential_pose" / f"domain{domain}" / file
        self._starts_latching, self._model = starts_latching, ""
        try:
            self.kept = Kept.model_validate_json(self._path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            self.kept = Kept()
        except (OSError, ValidationError):
            self.kept = Kept(latched=CRASHED)

    def restore(self, predictor: Predictor) -> None:
        """Put back what waited. A node that is started without `latch` has none."""
        self._model, flag = predictor.model.fingerprint(), predictor.flag
        predictor.supervisor.learn(self.kept.outcomes.get(self._model, Outcomes()))
        flag.latched = Reason.of(self.kept.latched * predictor.settings.latch)
        flag.held = Reason.of(self.kept.held)

    def keep(self, predictor: Predictor, latch: bool, running: bool = True) -> None:
        """Write the state, if it has changed."""
        latched = predictor.flag.latched or CRASHED * (latch and running)
        outcomes = self.kept.outcomes | {self._model: predictor.supervisor.outcomes}
        kept = Kept(
            latched=latched,
            held=predictor.flag.held,
            switched_on=bool(latched) and not self._starts_latching,
            outcomes={model: state for model, state in outcomes.items() if any(state)},
        )
        if kept == self.kept:
            return
        try:
            if kept == Kept():
                self._path.unlink(missing_ok=True)
            else:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_path(self._path) as scratch:
                    scratch.write_text(kept.model_dump_json(), encoding="utf-8")
        except (OSError, OutputError) as error:
            raise OutputError(
                f"cannot keep the state in {self._path.parent}; set ROS_HOME to a writable folder"
            ) from error
        self.kept = kept
