import fcntl
import hashlib
import importlib.util
import os
import subprocess
import sys

import pytest
from support import ROOT


@pytest.fixture
def live():
    """Imported late, so that the other tests run where there is no ROS."""
    import live

    return live


@pytest.fixture
def more_types(request, monkeypatch):
    """Give the test and its nodes tf2_msgs and vision_msgs. A build is kept in pytest's cache."""
    found = map(importlib.util.find_spec, ("tf2_msgs", "vision_msgs"))
    if all(one and one.origin for one in found):  # A real ROS has them; ours have no origin.
        return
    script = ROOT / "test/message_packages.py"
    made_from = script.read_bytes() + (ROOT / "constraints.txt").read_bytes() + sys.prefix.encode()
    folder = request.config.cache.mkdir(f"messages-{hashlib.sha256(made_from).hexdigest()[:16]}")
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "built").exists():
            subprocess.run([sys.executable, script, folder], check=True, stdout=subprocess.DEVNULL)
            (folder / "built").touch()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
