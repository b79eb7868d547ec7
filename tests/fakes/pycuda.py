"""pycuda.driver, after its 2026.1 sources: the calls that facelatch makes, with the driver's rules enforced."""

import math
import struct
import threading
from types import SimpleNamespace

import numpy as np

from tests.fakes import kernels
from tests.fakes.machine import GARBAGE, SLACK, CudaError, Queue, as_bytes

DEVICEMAP, INTEGRATED, MULTIPROCESSOR_COUNT = 2, 18, 16


class Driver:
    Error = CudaError
    host_alloc_flags = SimpleNamespace(DEVICEMAP=DEVICEMAP)
    device_attribute = SimpleNamespace(INTEGRATED=INTEGRATED, MULTIPROCESSOR_COUNT=MULTIPROCESSOR_COUNT)

    def __init__(self, machine):
        self._machine = machine

    def init(self):
        if self._machine.fails("cuInit"):
            raise CudaError("cuInit failed: no CUDA-capable device is detected")

    def Device(self, ordinal):  # noqa: N802
        machine = self._machine
        machine.require("cuInit" in machine.calls and ordinal == 0, "no such device")
        return SimpleNamespace(
            name=lambda: machine.name,
            compute_capability=lambda: (8, 7),
            get_attribute={INTEGRATED: int(machine.integrated), MULTIPROCESSOR_COUNT: 8}.__getitem__,
            retain_primary_context=lambda: Context(machine),
        )

    def Stream(self, flags=0):  # noqa: N802
        return Stream(self._machine, flags)

    def mem_alloc(self, size):
        self._machine.enter("cuMemAlloc")
        if _unsigned(size) == 0:
            raise CudaError("cuMemAlloc failed: invalid argument")
        return DeviceAllocation(self._machine, size)

    def pagelocked_empty(self, shape, dtype, order="C", mem_flags=0):
        self._machine.enter("cuMemHostAlloc")
        allocation = PinnedAllocation([GARBAGE])
        allocation *= math.prod(shape) * np.dtype(dtype).itemsize + SLACK
        offset = allocation.attach(self._machine, mapped=bool(mem_flags & DEVICEMAP))
        return np.ndarray(shape, dtype, allocation, offset, order=order)

    def memcpy_htod_async(self, dest, src, stream):
        data = as_bytes(src)
        self._queue("cuMemcpyHtoDAsync", stream, lambda: np.copyto(self._view(dest, data.size), data), host=src)

    def memcpy_dtoh_async(self, dest, src, stream):
        data = as_bytes(dest)
        self._queue("cuMemcpyDtoHAsync", stream, lambda: np.copyto(data, self._view(src, data.size)), host=dest)

    def memcpy_dtod_async(self, dest, src, size, stream):
        self._queue("cuMemcpyDtoDAsync", stream, lambda: np.copyto(self._view(dest, size), self._view(src, size)))

    def memset_d8_async(self, dest, data, size, stream):
        self._queue("cuMemsetD8Async", stream, lambda: self._view(dest, size).fill(data))

    def memcpy_htod(self, dest, src):
        self._wait_as_default_stream("cuMemcpyHtoD")
        self._view(dest, src.nbytes)[:] = as_bytes(src)

    def memcpy_dtoh(self, dest, src):
        self._wait_as_default_stream("cuMemcpyDtoH")
        as_bytes(dest)[:] = self._view(src, dest.nbytes)

    def module_from_buffer(self, buffer):
        self._machine.enter("cuModuleLoadDataEx")
        self._machine.require(buffer.endswith(b"\0"), "PTX must end in a NUL")
        signatures = kernels.signatures(buffer.decode())
        return SimpleNamespace(get_function=lambda name: Function(self._machine, name, signatures[name]))

    def _view(self, pointer, size):
        address = int(pointer) if isinstance(pointer, DeviceAllocation) else _unsigned(pointer)
        return self._machine.view(address, _unsigned(size))

    def _queue(self, call, stream, work, host=None):
        while isinstance(host, np.ndarray) and host.base is not None:
            host = host.base
        self._machine.enter(call, capturable=host is None or isinstance(host, PinnedAllocation))
        self._machine.streams[stream.handle].submit(work)

    def _wait_as_default_stream(self, call):
        self._machine.enter(call)
        for queue in self._machine.streams.values():
            if queue.blocking:
                queue.drain()


class Context:
    def __init__(self, machine):
        self._machine = machine
        machine.retained += 1

    def push(self):
        self._machine.require(self._machine.retained, "pushed a released context")
        depths = self._machine.depths
        depths[threading.get_ident()] = depths.get(threading.get_ident(), 0) + 1

    def detach(self):
        self._machine.require(not self._machine.is_current and self._machine.retained, "a bad detach")
        self._machine.retained -= 1

    def pop(self):
        self._machine.require(self._machine.is_current, "popped an empty context stack")
        self._machine.depths[threading.get_ident()] -= 1


class Stream:
    def __init__(self, machine, flags):
        machine.enter("cuStreamCreate")
        self._machine, self.handle = machine, machine.new_handle()
        machine.streams[self.handle] = Queue(blocking=not flags & 1)

    def synchronize(self):
        queue = self._machine.streams[self.handle]
        try:
            self._machine.enter("cuStreamSynchronize")
        except CudaError:
            queue.pending.clear()  # the work was lost, and its outputs still hold the last results
            raise
        queue.drain()


class DeviceAllocation:
    def __init__(self, machine, size):
        self._machine, self._address = machine, machine.place(np.full(size + SLACK, GARBAGE, np.uint8))

    def __int__(self):
        return self._address

    def free(self):
        self._machine.enter("cuMemFree")
        self._machine.require_idle("cuMemFree")
        self._machine.require(self._machine.release(self._address), "freed twice")


class PinnedAllocation(bytearray):
    def attach(self, machine, *, mapped):
        block = np.frombuffer(self, np.uint8)
        self._machine, self._address = machine, machine.place(block, reachable=mapped)
        machine.pinned.add(self._address)
        return self._address - block.ctypes.data

    def get_device_pointer(self):
        self._machine.enter("cuMemHostGetDevicePointer")
        self._machine.require(self._address in self._machine.memory, "the memory is not mapped")
        return self._address

    def free(self):
        self._machine.enter("cuMemFreeHost")
        self._machine.require_idle("cuMemFreeHost")
        self._machine.require(self._address in self._machine.pinned, "freed twice")
        self._machine.pinned.remove(self._address)
        self._machine.release(self._address)
        np.frombuffer(self, np.uint8).fill(GARBAGE)


class Function:
    def __init__(self, machine, name, signature):
        self._machine, self._name, self._signature = machine, name, signature

    def prepare(self, arg_types):
        self._machine.require(arg_types == self._signature, f"{self._name} takes {self._signature}")
        return self

    def prepared_async_call(self, grid, block, stream, *args):
        self._machine.enter("cuLaunchKernel", capturable=True)
        if len(block) != 3 or not all(map(_unsigned, grid + block)) or math.prod(block) > 1024:
            raise CudaError("cuLaunchKernel failed: invalid argument")
        machine, name, packed = self._machine, self._name, struct.pack(self._signature, *args)
        pointers = [value for kind, value in zip(self._signature, args, strict=True) if kind == "P"]

        def work():
            for pointer in pointers:
                machine.view(pointer, 1)  # it may have been freed since a graph froze it
            kernels.run(machine, name, grid[0], block[0], packed)

        if name != machine.idle_kernel:
            machine.streams[stream.handle].submit(work)


def _unsigned(value):
    """Boost.Python refuses NumPy's integers."""
    if type(value) is not int or value < 0:
        raise TypeError(f"Python argument {value!r} did not match the C++ signature")
    return value
