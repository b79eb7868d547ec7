"""Runs a PTX kernel in NumPy, all threads in step. It knows the instructions of dot.ptx, after the PTX ISA manual."""

import re
import struct

import numpy as np

ARITHMETIC = {
    "mov": lambda a: a,
    "cvta": lambda a: a,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mad": lambda a, b, c: a * b + c,
    "min": np.minimum,
    "shr": np.right_shift,
    "and": np.bitwise_and,
}
COMPARISONS = {"lt": np.less, "eq": np.equal}


class Kernel:
    def __init__(self, source, name):
        entry = re.search(rf"\.entry {name}\((.*?)\)\s*\{{(.*)\}}", re.sub("//.*", "", source), re.DOTALL)
        parameters = re.findall(r"\.param \.u(\d+) (\w+)", entry[1])
        self._names = [name for _, name in parameters]
        self._layout = "".join({"64": "Q", "32": "I"}[bits] for bits, _ in parameters)
        lines = (line.strip() for line in entry[2].replace(":", ":;").split(";"))
        self._lines = [line for line in lines if line and not line.startswith(".reg")]

    def run(self, machine, blocks, threads, packed):
        index = np.arange(blocks * threads, dtype=np.uint64)
        values = dict(zip(self._names, struct.unpack(self._layout, packed), strict=True))
        values |= {"%ctaid.x": index // threads, "%ntid.x": threads, "%tid.x": index % threads}

        def read(operand):
            value = int(operand, 0) if operand[0].isdigit() else values[operand]
            return np.broadcast_to(np.asarray(value, np.uint64), index.shape)

        at = 0
        while (line := self._lines[at]) != "ret":
            at += 1
            words = re.findall(r"[@%\w.]+", line)
            active = read(words.pop(0)[1:]) != 0 if line.startswith("@") else np.ones(len(index), bool)
            (operation, *modes), operands = words[0].split("."), words[1:]
            if line.endswith(":"):
                continue
            if operation == "bra":
                machine.require(active.all() or not active.any(), "bra.uni diverged")
                at = self._lines.index(f"{operands[0]}:") if active.all() else at
            elif operation == "st":
                memory, places = _words(machine, read(operands[0])[active], 1)
                machine.require(len(np.unique(places)) == len(places), "two threads wrote one word")
                memory[places] = read(operands[1])[active]
            elif modes[:2] == ["global", "nc"]:
                memory, places = _words(machine, read(operands[-1]), len(operands) - 1)
                values |= {register: memory[places + word] for word, register in enumerate(operands[:-1])}
            else:
                values[operands[0]] = _compute(operation, modes, [read(operand) for operand in operands[1:]])


def _compute(operation, modes, sources):
    if operation == "ld":
        return sources[0]
    if operation == "setp":
        return COMPARISONS[modes[0]](*sources)
    if operation == "dp4a":
        kinds = [{"s32": np.int8, "u32": np.uint8}[mode] for mode in modes]
        a, b = (word.astype(np.uint32).view(kind).reshape(-1, 4) for word, kind in zip(sources, kinds, strict=False))
        return ((a.astype(np.int64) * b).sum(1) + sources[2].astype(np.int64)).astype(np.uint32)
    if (operation, *modes) == ("shfl", "sync", "bfly", "b32"):
        return sources[0][np.arange(len(sources[0])) ^ int(sources[1][0])]
    if (operation, *modes) == ("cvt", "rn", "f32", "s32"):
        return sources[0].astype(np.uint32).view(np.int32).astype(np.float32).view(np.uint32)
    result = ARITHMETIC[operation](*sources)
    return result if "wide" in modes or modes[-1] == "u64" else result.astype(np.uint32)


def _words(machine, addresses, count):
    """The 32-bit words that the threads reach, and each thread's place among them."""
    machine.require(not (addresses % (4 * count)).any(), "a misaligned access")
    start, end = int(addresses.min()), int(addresses.max()) + 4 * count
    return machine.view(start, end - start).view(np.uint32), (addresses.astype(np.int64) - start) // 4
