"""The optional libraries, imported only when a section that needs one is configured."""

import importlib
from types import ModuleType

from edge.terminal.doors.records import DoorError


def require(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DoorError(f"cannot import {module} ({error}); run: pip install '.[doors]'") from error
