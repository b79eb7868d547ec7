"""Runs facelatch's kernels from their CUDA source, compiled for the host. The PTX gives their names and arguments."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from edge.backends.trt.gpu import KERNELS

ARGUMENTS = {"u64": "P", "u32": "i", "f32": "f"}


def signatures(ptx):
    """Each kernel's arguments, as `struct` writes them."""
    entries = re.findall(r"\.entry (\w+)\((.*?)\)", ptx, re.DOTALL)
    return {name: "".join(map(ARGUMENTS.get, re.findall(r"\.param \.(\w+)", listed))) for name, listed in entries}


@cache
def library():
    if not shutil.which("c++"):
        pytest.skip("the fake GPU needs a C++ compiler")
    includes = [f'#include "{path}"' for path in (Path(__file__).with_name("cuda.h"), KERNELS.with_suffix(".cu"))]
    source = "\n".join([*includes, *(f"EXPORT({name})" for name in signatures(KERNELS.read_text()))])
    with tempfile.TemporaryDirectory() as folder:
        command = ["c++", "-std=c++17", "-O2", "-shared", "-fPIC", "-xc++", "-", "-o", f"{folder}/kernels.so"]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/kernels.so")


def run(machine, name, blocks, threads, packed):
    spans = np.array([*((start, start + len(data)) for start, data in machine.memory.items()), (0, 0)], np.uint64)
    faults = getattr(library(), f"launch_{name}")(blocks, threads, packed, ctypes.c_void_p(spans.ctypes.data))
    machine.require(not faults, f"{name} read outside any allocation or out of line, or shuffled without its warp")
    machine.require(machine.fences_stand(), f"{name} wrote outside an allocation")
