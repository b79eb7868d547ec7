"""The bundles in the user's data folder, and which bundle a gallery takes when none is named."""

from pathlib import Path

import platformdirs

from edge.bundle import MANIFEST_FILE, Bundle


def bundles_folder() -> Path:
    return platformdirs.user_data_path("facelatch") / "bundles"


def chosen_bundle(named: Path | None) -> Bundle:
    """For a command that has no gallery."""
    return installed_bundle() if named is None else Bundle(named)


def installed_bundle(feature_space: str | None = None) -> Bundle:
    """The one installed last, or the last of that feature space; the starter if there is none.

    A damaged one is an error and is not passed over: the next may lack its liveness check.
    """
    manifests = sorted(bundles_folder().glob(f"[!.]*/{MANIFEST_FILE}"), key=lambda path: -path.stat().st_mtime_ns)
    for manifest in manifests:
        if feature_space in (None, (bundle := Bundle(manifest.parent)).manifest.feature_space):
            return bundle
    return Bundle()
