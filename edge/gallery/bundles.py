"""Which bundle a gallery is used with."""

from pathlib import Path

from edge.bundle import Bundle
from edge.bundle.installed import installed_bundle
from edge.gallery import schema
from edge.gallery.store import Gallery


def bundle_for(gallery: Path | str, named: Path | str | None = None, key_file: Path | None = None) -> Bundle:
    """The named bundle, or else the installed one that suits the gallery. A gallery yet to be made takes the newest."""
    if named is not None:
        return Bundle(named)
    if not Path(gallery, schema.FILE_NAME).is_file():
        return installed_bundle()
    with Gallery.open(Path(gallery), key_file=key_file) as opened:
        return installed_bundle(opened.feature_space)
