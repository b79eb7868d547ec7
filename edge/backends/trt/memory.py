"""Arrays that both the CPU and the GPU can reach, at addresses that never change."""

from typing import Any

from numpy.typing import DTypeLike, NDArray

from edge.backends.trt.gpu import Gpu


class Buffer:
    """Pinned host memory. `mapped` lets the GPU use it in place; otherwise it has a twin on the device.

    A Jetson's GPU does not cache mapped memory, so map only what it touches once. Use inside `gpu.current()`,
    and hand out only copies of `host`: a view would outlive `free`.
    """

    def __init__(self, gpu: Gpu, shape: tuple[int, ...], dtype: DTypeLike, *, mapped: bool) -> None:
        self._gpu = gpu
        flags = gpu.cuda.host_alloc_flags.DEVICEMAP if mapped else 0
        self.host: NDArray[Any] = gpu.cuda.pagelocked_empty(shape, dtype, mem_flags=flags)
        self.host.fill(0)
        self._pinned: Any = self.host.base
        try:
            self._twin = None if mapped else gpu.cuda.mem_alloc(self.host.nbytes)
            self.address = int(self._pinned.get_device_pointer() if self._twin is None else self._twin)
        except BaseException:
            self._pinned.free()
            raise

    def upload(self, start: int = 0, stop: int | None = None) -> None:
        """Queue the copy of these rows to the device, if one is needed."""
        if self._twin is not None:
            target = self.address + start * self.host.strides[0]
            self._gpu.cuda.memcpy_htod_async(target, self.host[start:stop], self._gpu.stream)

    def download(self, rows: int | None = None) -> None:
        """Queue the copy from the device, if one is needed. Synchronize the stream before reading `host`."""
        if self._twin is not None:
            self._gpu.cuda.memcpy_dtoh_async(self.host[:rows], self.address, self._gpu.stream)

    def free(self) -> None:
        del self.host
        if self._twin is not None:
            self._twin.free()
        self._pinned.free()
