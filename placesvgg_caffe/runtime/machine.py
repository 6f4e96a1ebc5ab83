"""The software and the hardware that this process runs on, for a record."""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from .. import __version__
from .parallel import cores

_PACKAGES = ("torch", "numpy", "opencv-python-headless")
_CPU_INFO = Path("/proc/cpuinfo")


def versions() -> dict[str, str]:
    found = {"placesvgg": __version__, "python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # OpenCV has several names
            found[name] = metadata.version(name)
    return found


def hardware() -> dict[str, object]:
    info = _CPU_INFO.read_text() if _CPU_INFO.exists() else ""
    named = re.search(r"^model name\s*: (.+)", info, re.MULTILINE)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return {
        "system": platform.platform(),
        "cpu": named[1] if named else platform.machine(),
        "cores": cores(),
        "memory_gb": round(memory / 1e9, 1),
    }
