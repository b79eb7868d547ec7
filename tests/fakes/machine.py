"""The state behind the fake CUDA driver: memory, per-thread context stacks, and streams that run only when awaited."""

import itertools
import threading

import numpy as np

GARBAGE = 0xFF  # fresh and freed memory reads as NaN
ALIGNMENT = 256
FENCE = bytes(range(256))  # on either side of each allocation
SLACK = ALIGNMENT + 2 * len(FENCE)


class CudaError(Exception):
    """pycuda.driver.Error."""


class Machine:
    def __init__(self, *, integrated):
        self.integrated, self.name = integrated, "Orin" if integrated else "Discrete GPU"
        self.memory = {}  # what the GPU can reach: host address -> bytes
        self.fences = {}
        self.idle_kernel = None  # for tests to play one that does nothing
        self.pinned = set()
        self.streams, self.graphs = {}, {}
        self.calls = []
        self.violations = []  # what would corrupt memory or abort the process on real hardware
        self.depths = {}  # of each thread's context stack
        self.retained = 0
        self._failures = {}
        self._handles = itertools.count(0x7F00_0000_0000, 1 << 30)  # too wide for a C int

    def new_handle(self):
        return next(self._handles)

    def place(self, block, *, reachable=True):
        """Where an allocation starts in a block of bytes that is SLACK larger: aligned, and between two fences."""
        start = len(FENCE) + -(block.ctypes.data + len(FENCE)) % ALIGNMENT
        end, address = start + len(block) - SLACK, block.ctypes.data + start
        if reachable:
            self.memory[address] = block[start:end]
            self.fences[address] = block[start - len(FENCE) : start].data, block[end : end + len(FENCE)].data
            for fence in self.fences[address]:
                fence[:] = FENCE
        return address

    def release(self, address):
        self.fences.pop(address, None)
        return self.memory.pop(address, None) is not None

    def fences_stand(self):
        return all(fence.tobytes() == FENCE for pair in self.fences.values() for fence in pair)

    def fail(self, call, *, after=0, times=1):
        """Make a coming driver or TensorRT call fail in the way that the real one does."""
        self._failures[call] = [False] * after + [True] * times

    def fails(self, call):
        self.calls.append(call)
        return bool(self._failures.get(call)) and self._failures[call].pop(0)

    def require(self, condition, rule):
        if not condition:
            self.violations.append(rule)  # also noted, as ctypes and destructors swallow exceptions
            raise AssertionError(rule)

    @property
    def is_current(self):
        return self.depths.get(threading.get_ident(), 0) > 0

    def enter(self, call, *, capturable=False):
        """The start of a PyCUDA call."""
        self.require(self.is_current, f"{call} without a current context")
        capturing = any(stream.captured is not None for stream in self.streams.values())
        self.require(capturable or not capturing, f"{call} during a graph capture")
        if self.fails(call):
            raise CudaError(f"{call} failed: injected fault")

    def view(self, address, size):
        for start, data in self.memory.items():
            if start <= address and address + size <= start + len(data):
                return data[address - start : address - start + size]
        return self.require(False, f"the GPU touched {size} bytes outside any allocation")

    def require_idle(self, call):
        self.require(not any(stream.pending for stream in self.streams.values()), f"{call} with work still queued")

    def leaks(self):
        return {"device": len(self.memory), "pinned": len(self.pinned), "graphs": len(self.graphs)}


class Queue:
    """One stream's work. Running it late shows up a missing wait as a stale result."""

    def __init__(self, *, blocking):
        self.blocking, self.pending, self.captured = blocking, [], None

    def submit(self, work):
        (self.pending if self.captured is None else self.captured).append(work)

    def drain(self):
        pending, self.pending = self.pending, []
        for work in pending:
            work()


def as_bytes(array):
    if not array.flags.c_contiguous:
        raise ValueError("ndarray is not contiguous")
    return array.reshape(-1).view(np.uint8)
