"""Names on the server, and which of them a door may use."""

EVENT_STREAM = "EVENTS"
HOST = "0" * 32  # the administration host's user; a door's is its id


def roster_stream(group: str) -> str:
    return f"ROSTER_{group}"


def roster(group: str) -> str:
    return f"fl.roster.{group}"


def news(group: str) -> str:
    """The stream's last sequence number; or 0, which asks the doors to report."""
    return f"fl.news.{group}"


def events(door: str) -> str:
    return f"fl.events.{door}"


def report(door: str) -> str:
    return f"fl.report.{door}"


def request(door: str) -> str:
    return f"fl.request.{door}"


def confirmation(door: str) -> str:
    return f"fl.head.{door}"


def inbox(user: str) -> str:
    return f"fl.inbox.{user}"


def read(stream: str) -> str:
    return f"$JS.API.DIRECT.GET.{stream}"


def sender(subject: str) -> str:
    return subject.rpartition(".")[2]


def door_permissions(door: str, group: str) -> dict[str, list[str]]:
    return {
        "publish": [read(roster_stream(group)), events(door), report(door), request(door)],
        "subscribe": [news(group), confirmation(door), f"{inbox(door)}.>"],
    }
