"""The export's own error."""

from edge.errors import FacelatchError


class ExportError(FacelatchError):
    """A network, dictionary or set of faces cannot go into a bundle."""
