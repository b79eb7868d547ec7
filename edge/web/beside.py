from edge.web.launcher import server_process as serving_beside

__all__ = ["serving_beside"]
