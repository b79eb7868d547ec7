from edge.web.settings import ServerSettings as Setup

__all__ = ["Setup"]
