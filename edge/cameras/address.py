"""A network camera's address, taken apart. A password in it may be percent-encoded, or typed as it is."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

_HOST = r"(?P<host>[\w.\-]+|\[[\w:.]+\])(?::(?P<port>[0-9]{1,5}))?(?P<path>[/?].*)?"
_DOTTED = r"(?=\[|[\w\-]+\.[\w.\-]+(?::[0-9]+)?(?:/|$))"
# A password and a path may both hold an "@". A host with dots shows which one ends the login; else the last one does.
_LOGINS = (_DOTTED, rf"(?P<login>[^:/?]*?(?::.*?)?)@{_DOTTED}", r"(?:(?P<login>[^:/?]*(?::.*)?)@)?")
_FORMS = [re.compile(login + _HOST) for login in _LOGINS]


@dataclass(frozen=True, repr=False)
class Address:
    scheme: str
    host: str  # an IPv6 address keeps its brackets
    port: int | None
    path: str  # with the query
    username: str
    password: str

    @classmethod
    def parse(cls, text: str) -> "Address | None":
        scheme, _, rest = text.partition("://")
        parts = next((match.groupdict() for form in _FORMS if (match := form.fullmatch(rest))), None)
        if parts is None or not scheme.isalnum() or int(parts["port"] or 0) > 65535:
            return None
        username, _, password = (parts.get("login") or "").partition(":")
        port = int(parts["port"]) if parts["port"] else None
        return cls(scheme.lower(), parts["host"], port, parts["path"] or "", _decoded(username), _decoded(password))

    @property
    def url(self) -> str:
        """With the login, so never to be shown."""
        login = f"{quote(self.username, safe='')}:{quote(self.password, safe='')}@" if self.username else ""
        return f"{self.scheme}://{login}{self.host}{f':{self.port}' if self.port else ''}{self.path}"


def _decoded(text: str) -> str:
    """Text that no encoder could have written is taken as it stands."""
    plain = unquote(text)
    is_encoded = not re.search(r"[#/?@]|%(?![0-9A-Fa-f]{2})", text) and plain.isprintable() and "\ufffd" not in plain
    return plain if is_encoded else text
