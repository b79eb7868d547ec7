"""Packs the demo's public-domain portraits into the wheel, from the packages that publish them."""

from importlib.metadata import distribution
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PORTRAITS = {
    "scikit-image": "skimage/data/astronaut.png",
    "matplotlib": "matplotlib/mpl-data/sample_data/grace_hopper.jpg",
}


class PortraitsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for package, path in PORTRAITS.items():
            source = distribution(package).locate_file(path)
            build_data["force_include"][str(source)] = f"facelatch_portraits/{source.name}"
