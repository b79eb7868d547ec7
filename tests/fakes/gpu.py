"""Puts the fake TensorRT, PyCUDA and libcuda where facelatch looks for the real ones."""

import ctypes
import functools
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from edge.backends import trt as backend_module
from edge.backends.trt import gpu as gpu_module
from tests.fakes import kernels
from tests.fakes.libcuda import LibCuda
from tests.fakes.machine import Machine
from tests.fakes.pycuda import Driver
from tests.fakes.tensorrt import TensorRt


@contextmanager
def fake_gpu(version="10.3.0", *, integrated=True):
    """Stands for one process on one machine. At its end no rule may have been broken, and nothing may be left."""
    kernels.library()
    machine = Machine(integrated=integrated)
    machine.trt = TensorRt(machine, version)
    driver, libcuda, real_library, exit_handlers = Driver(machine), LibCuda(machine), ctypes.CDLL, []

    def load_library(name, *args, **kwargs):
        return libcuda if name == "libcuda.so.1" else real_library(name, *args, **kwargs)

    def unregister(handler):
        exit_handlers[:] = [other for other in exit_handlers if other != handler]

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "tensorrt", machine.trt)
        patch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=driver, __spec__=None))
        patch.setitem(sys.modules, "pycuda.driver", driver)
        patch.setattr(ctypes, "CDLL", load_library)
        patch.setattr(gpu_module, "_shared_gpu", functools.cache(gpu_module._shared_gpu.__wrapped__))
        for module in (gpu_module, backend_module):
            patch.setattr(module, "atexit", SimpleNamespace(register=exit_handlers.append, unregister=unregister))
        yield machine
        while exit_handlers:
            exit_handlers.pop()()
    assert machine.violations == []
    assert not any(machine.depths.values()), "PyCUDA would abort: a context is still pushed"
    assert not machine.retained
    assert not any(machine.leaks().values()), machine.leaks()
