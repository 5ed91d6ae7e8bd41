"""The installed commands. They start in the environment that has the package's libraries.

colcon writes its own Python into the scripts that it installs, so a plain `colcon build` would
leave them with a Python that lacks those libraries, or has versions that are too old.
"""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

VARIABLE, USUAL = "EVIDENTIAL_POSE_ENV", "~/pose_env"


def _run(module: str) -> object:
    named = os.environ.get(VARIABLE)
    environment = Path(named or USUAL).expanduser()
    python = environment / "bin/python"
    is_inside = Path(sys.prefix).resolve() == environment.resolve()
    if named and not (environment / "pyvenv.cfg").exists():
        return f"{VARIABLE} is {named}, which is no virtual environment"
    # Only colcon's scripts are moved. One that pip installed has its libraries beside it.
    is_ours = Path(__file__).is_relative_to(sys.prefix) or sys.prefix != sys.base_prefix
    if not is_inside and python.exists() and (named or not is_ours):
        os.execv(python, [str(python), *sys.argv])
    try:
        main: Callable[[], object] = import_module(module).main
        return main()
    except ImportError as error:
        return (
            f"{sys.executable} lacks a library ({error}); `pip install` the package for all its "
            f"commands, or requirements-node.txt for the node, into {USUAL} or ${VARIABLE}"
        )


def node() -> object:
    """Run the node."""
    return _run("evidential_pose.ros.main")


def command() -> object:
    """Run the command line."""
    return _run("evidential_pose.cli.main")
