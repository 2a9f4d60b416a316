"""setuptools' build backend, made to build against the PyTorch that the user has.

pip hides the user's packages from a build. With PyTorch as a plain build requirement, it would
download the newest one and compile for that.
"""

import subprocess
import sys

from setuptools.build_meta import (  # noqa: F401
    build_editable,
    build_sdist,
    build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

_FIND_TORCH = """
import importlib.metadata, sys
if [int(part) for part in importlib.metadata.version("torch").split(".")[:2]] >= [2, 11]:
    print(*sys.path[1:], sep="\\n")
"""
# -E makes Python ignore the variables by which pip hides them.
_USERS_PATH = subprocess.run(
    [sys.executable, "-E", "-c", _FIND_TORCH], capture_output=True, text=True
).stdout.splitlines()
sys.path += [folder for folder in _USERS_PATH if folder not in sys.path]


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return [] if _USERS_PATH else ["torch>=2.11"]


get_requires_for_build_sdist = get_requires_for_build_editable = get_requires_for_build_wheel
