from edge.web.services import Services as Site

__all__ = ["Site"]
