"""The facelatch runtime. Its public names load on first use, so that `facelatch --help` stays quick."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edge.errors import FacelatchError as FacelatchError
    from edge.recognizer import Comparison as Comparison
    from edge.recognizer import Match as Match
    from edge.recognizer import Recognizer as Recognizer
    from edge.vision.pictures import load_picture as load_picture

# ONNX Runtime's official builds report to Microsoft unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_MODULES = {
    "Comparison": "recognizer",
    "FacelatchError": "errors",
    "Match": "recognizer",
    "Recognizer": "recognizer",
    "load_picture": "vision.pictures",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'edge' has no attribute {name!r}")
    return getattr(importlib.import_module(f"edge.{_MODULES[name]}"), name)
