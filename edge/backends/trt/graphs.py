"""CUDA graphs, which PyCUDA lacks, through the driver's C interface. Needs CUDA 11.4 or later."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_ulonglong, c_void_p

from edge.errors import BackendError

CAPTURE_THREAD_LOCAL = 1  # other threads, such as a video decoder's, may go on using CUDA
SIGNATURES: dict[str, list[type]] = {
    "cuGetErrorName": [c_int, POINTER(c_char_p)],
    "cuStreamBeginCapture_v2": [c_void_p, c_int],
    "cuStreamEndCapture": [c_void_p, POINTER(c_void_p)],
    "cuGraphInstantiateWithFlags": [POINTER(c_void_p), c_void_p, c_ulonglong],
    "cuGraphLaunch": [c_void_p, c_void_p],
    "cuGraphExecDestroy": [c_void_p],
    "cuGraphDestroy": [c_void_p],
}


class GraphApi:
    def __init__(self) -> None:
        try:
            library = ctypes.CDLL("libcuda.so.1")
            self._functions = {name: getattr(library, name) for name in SIGNATURES}
        except (OSError, AttributeError) as error:
            raise BackendError(f"the NVIDIA driver lacks CUDA graphs ({error}); install CUDA 11.4 or later") from error
        for name, function in self._functions.items():
            function.argtypes = SIGNATURES[name]  # else ctypes cuts a handle to 32 bits

    def capture(self, stream: int, enqueue: Callable[[], None]) -> c_void_p:
        """Record what `enqueue` puts on the stream, with its addresses and shapes. It must not wait or allocate."""
        graph, executable = c_void_p(), c_void_p()
        self._call("cuStreamBeginCapture_v2", stream, CAPTURE_THREAD_LOCAL)
        try:
            try:
                enqueue()
            finally:  # a stream left capturing would swallow all later work
                status = self._functions["cuStreamEndCapture"](stream, byref(graph))
            self._check("cuStreamEndCapture", status)
            self._call("cuGraphInstantiateWithFlags", byref(executable), graph, 0)
        finally:
            if graph:
                self._call("cuGraphDestroy", graph)
        return executable

    def launch(self, executable: c_void_p, stream: int) -> None:
        self._call("cuGraphLaunch", executable, stream)

    def destroy(self, executable: c_void_p) -> None:
        """Unchecked: after a GPU fault every call fails, and that fault is the error to report."""
        self._functions["cuGraphExecDestroy"](executable)

    def _call(self, name: str, *arguments: object) -> None:
        self._check(name, self._functions[name](*arguments))

    def _check(self, name: str, status: int) -> None:
        if status:
            text = c_char_p()
            self._functions["cuGetErrorName"](status, byref(text))
            raise BackendError(f"CUDA failed: {name} gave {(text.value or b'an unknown error').decode()} ({status})")
