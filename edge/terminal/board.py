"""What `doctor` can learn of the board itself: its pins, its serial adapters and its way to the GPU."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from edge.terminal.config import TerminalConfig
from edge.terminal.doors.extras import require
from edge.terminal.doors.settings import Line
from edge.terminal.readiness import Finding

RELEASE_FILE = Path("/etc/nv_tegra_release")
USB_DEVICES = Path("/sys/bus/usb/devices")
RENDER_NODES = Path("/dev/dri")
FLOATING_RELEASES = ((36, 0), (36, 5))  # Jetson Linux of JetPack 6.0, and of 6.2.2, which mends it
CH340_VENDOR = "1a86"


def jetson_release() -> tuple[int, int] | None:
    text = RELEASE_FILE.read_text(errors="replace") if RELEASE_FILE.exists() else ""
    found = re.search(r"R(\d+) .*REVISION: (\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def check_pins(config: TerminalConfig) -> Iterator[Finding]:
    if not (pins := config.pins()):
        yield Finding("skipped", "none is configured")
    for setting, (chip, line) in pins.items():
        yield _examine_pin(setting, chip, line)
    if (release := jetson_release()) is None:
        return
    if config.relay and config.relay.active_low:
        cure = "use a driver that a high pin turns on, and remove `active_low`; see docs/wiring.md"
        yield Finding("warning", "a header pin can be low while the board boots, which energises this relay", cure)
    if (config.relay or config.wiegand) and FLOATING_RELEASES[0] <= release < FLOATING_RELEASES[1]:
        cure = "update to JetPack 6.2.2, or fit the one-shot timer of docs/wiring.md"
        yield Finding("warning", "on this JetPack an output pin floats whenever the terminal is not running", cure)
    if any(section and section.bias != "as_is" for section in (config.inputs, config.wiegand_reader)):
        cure = "drive each input from a buffer; see docs/wiring.md"
        yield Finding("warning", "`bias` does not reach through the developer kit's level shifters", cure)


def check_serial_port(port: str) -> Finding | None:
    """None if it can be used."""
    if os.access(port, os.R_OK | os.W_OK):
        return None
    if Path(port).exists():
        return Finding("failed", f"this user may not open {port}", "join the dialout group")
    for vendor in USB_DEVICES.glob("*/idVendor"):
        if vendor.read_text().strip() == CH340_VENDOR and not any(vendor.parent.glob("*:*/driver")):
            cure = "use an FTDI or CP210x adapter, or build the ch341 module"
            return Finding("failed", "a CH340 adapter is plugged in, and this kernel has no driver for it", cure)
    return Finding("failed", f"there is no {port}", "check the adapter, and look in /dev/serial/by-id")


def check_gpu_access() -> Iterator[Finding]:
    for node in RENDER_NODES.glob("renderD*") if jetson_release() else ():
        if not os.access(node, os.R_OK | os.W_OK):
            cure = f"join its group; for a container, add --group-add {node.stat().st_gid}"
            yield Finding("failed", f"this user may not open {node}, which CUDA needs", cure)


def _examine_pin(setting: str, chip_path: str, line: Line) -> Finding:
    """Asks about the line without requesting it, which could move a relay."""
    gpiod, place = require("gpiod"), f"{setting}, line {line} of {chip_path},"
    try:
        with gpiod.Chip(chip_path) as chip:
            info = chip.get_line_info(line)
    except PermissionError:
        return Finding("failed", f"{place} may not be opened", "join the gpio group, and install the udev rules")
    except (OSError, ValueError):
        return Finding("failed", f"{place} does not exist", "list the chips and their lines with `gpioinfo`")
    if info.used and info.consumer != "facelatch":
        return Finding("failed", f"{place} is held by {info.consumer or 'the kernel'}", "choose another, or stop that")
    return Finding("ok", f"{place} is {'held by the terminal' if info.used else 'free'}")
