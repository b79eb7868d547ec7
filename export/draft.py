"""A bundle while it is being built: in memory, until it is written once and whole."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from edge.backends import open_backend
from edge.bundle import COHORT_FILE, HEAD_FILE, MANIFEST_FILE, MASK_FILE, RANGES_FILE, Bundle, write_bundle
from edge.bundle.manifest import Manifest, Precision
from edge.system.files import replacing_folder
from edge.vision.analyzer import Analyzer
from export.errors import ExportError

REPORT_FILE = "report.html"


class Draft(Bundle):
    def __init__(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        self.folder, self.manifest, self._files = Path(manifest.name), replace(manifest, files={}), files

    @classmethod
    def of(cls, bundle: Bundle) -> "Draft":
        return cls(bundle.manifest, {name: bundle.read(name) for name in bundle.manifest.files})

    def read(self, name: str) -> bytes:
        return self._files[name]

    def revised(self, files: Mapping[str, bytes], **changes: Any) -> "Draft":
        """With these files added, and these fields of the manifest changed."""
        return Draft(replace(self.manifest, **changes), {**self._files, **files})

    def write(self, folder: Path) -> Bundle:
        """Graphs that no stage names any longer are left out."""
        graphs = {name for stage in self.manifest.stages.values() for name in stage.graphs.values()}
        files = {name: data for name, data in self._files.items() if name in graphs or not name.endswith(".onnx")}
        return write_bundle(folder, self.manifest, files)


def analyzer_of(bundle: Bundle, precision: Precision | None = None) -> Analyzer:
    return Analyzer(bundle, open_backend(bundle, "cpu", precision=precision))


@contextmanager
def replacing_bundle(out: Path) -> Iterator[Path]:
    """A folder to write into, which becomes `out` only if all goes well. Nothing but a bundle is ever replaced."""
    if out.exists() and any(out.iterdir()):
        known = {MANIFEST_FILE, MASK_FILE, HEAD_FILE, RANGES_FILE, COHORT_FILE, REPORT_FILE}
        foreign = [path.name for path in out.iterdir() if path.name not in known and path.suffix != ".onnx"]
        if foreign or not (out / MASK_FILE).exists():
            raise ExportError(f"{out} holds files that are not a bundle's; choose a new folder for --out")
    with replacing_folder(out) as folder:
        yield folder
