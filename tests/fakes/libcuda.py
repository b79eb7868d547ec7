"""libcuda's graph calls as C function pointers, so that arguments pass through ctypes as they do on a board."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_ulonglong, c_void_p

INVALID_VALUE, INVALID_CONTEXT, INVALID_HANDLE, ILLEGAL_STATE, LAUNCH_FAILED = 1, 201, 400, 401, 719
NAMES = {LAUNCH_FAILED: b"CUDA_ERROR_LAUNCH_FAILED", ILLEGAL_STATE: b"CUDA_ERROR_ILLEGAL_STATE"}


class LibCuda:
    def __init__(self, machine):
        self._machine, self._callbacks = machine, []
        self._export("cuGetErrorName", self._error_name, c_int, POINTER(c_char_p))
        self._export("cuStreamBeginCapture_v2", self._begin, c_void_p, c_int)
        self._export("cuStreamEndCapture", self._end, c_void_p, POINTER(c_void_p))
        self._export("cuGraphInstantiateWithFlags", self._instantiate, POINTER(c_void_p), c_void_p, c_ulonglong)
        self._export("cuGraphLaunch", self._launch, c_void_p, c_void_p)
        self._export("cuGraphExecDestroy", lambda handle: self._destroy(handle, "executable"), c_void_p)
        self._export("cuGraphDestroy", lambda handle: self._destroy(handle, "graph"), c_void_p)

    def _export(self, name, body, *types):
        def call(*arguments):
            if not self._machine.is_current:
                return INVALID_CONTEXT
            try:
                return LAUNCH_FAILED if self._machine.fails(name) else body(*arguments) or 0
            except KeyError:
                self._machine.violations.append(f"{name} got a bad handle")
                return INVALID_HANDLE

        self._callbacks.append(CFUNCTYPE(c_int, *types)(call))
        setattr(self, name, ctypes.cast(self._callbacks[-1], CFUNCTYPE(c_int)))  # untyped, as from a CDLL

    def _error_name(self, status, text):
        text[0] = NAMES.get(status)
        return 0 if status in NAMES else INVALID_VALUE

    def _begin(self, stream, mode):
        queue = self._machine.streams[stream]
        if queue.captured is not None or mode not in (0, 1, 2):
            return ILLEGAL_STATE
        queue.captured = []
        return 0

    def _end(self, stream, graph):
        queue = self._machine.streams[stream]
        if queue.captured is None:
            return ILLEGAL_STATE
        graph[0] = self._keep("graph", queue.captured)
        queue.captured = None
        return 0

    def _instantiate(self, executable, graph, flags):
        executable[0] = self._keep("executable", self._machine.graphs["graph", graph])

    def _launch(self, executable, stream):
        for work in self._machine.graphs["executable", executable]:
            self._machine.streams[stream].submit(work)

    def _destroy(self, handle, kind):
        del self._machine.graphs[kind, handle]

    def _keep(self, kind, work):
        handle = self._machine.new_handle()
        self._machine.graphs[kind, handle] = work
        return handle
