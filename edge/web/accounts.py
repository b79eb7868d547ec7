"""Who may use the API: accounts with passwords and sessions, API tokens, and the one-time set-up token."""

import hmac
import re
import secrets
import sqlite3
import time
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from typing import Literal

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError

from edge.gallery.records import clean_text
from edge.terminal.audit import AuditLog, Filter
from edge.terminal.events import Detail, Event
from edge.web.database import open_database
from edge.web.errors import WebError

AccountRole = Literal["auditor", "viewer", "operator", "administrator"]
Role = Literal["screen", AccountRole]
# Each may do what those before it may. An auditor stands apart, and has only the routes that name them.
RANKS: tuple[Role, ...] = ("screen", "viewer", "operator", "administrator")

SESSION_S = 12 * 3600
SET_UP_S = 24 * 3600
MIN_PASSWORD, MAX_PASSWORD = 12, 256
FAILURE_WINDOW_S = 15 * 60
# One guesser is stopped long before the account's owner, who comes from another address, is shut out.
FAILURES_OF_PAIR, FAILURES_OF_ADDRESS, FAILURES_OF_NAME = 5, 20, 50

# Screens' links stay, or a door's display would go dark when its installer leaves.
_MADE_BY = "maker = ? AND role != 'screen'"
_NAME = re.compile(r"\w[\w.@-]{0,63}")


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    actor: str  # as the audit log names them
    session: str | None = None  # the cookie's secret; None for an API token


@dataclass(frozen=True)
class Account:
    name: str
    role: AccountRole
    created_at: datetime


@dataclass(frozen=True)
class Token:
    id: str
    name: str
    role: Role
    made_by: str
    created_at: datetime
    expires_at: datetime | None


class Accounts:
    """A change that gives access is undone if the audit log cannot take it. One that takes access away stands."""

    def __init__(self, audit: AuditLog) -> None:
        self._audit = audit
        self._key = audit.gallery.subkey("web")  # so that a copy of web.db, as in a backup, is no use for guessing
        self._hasher = PasswordHasher()
        self._database = open_database(audit.gallery.folder)
        self._undo_restore()

    def close(self) -> None:
        self._database.close()

    def needs_set_up(self) -> bool:
        return not self._database.read("SELECT 1 FROM accounts LIMIT 1")

    def new_set_up_token(self) -> str:
        """It replaces any other."""
        if not self.needs_set_up():
            raise WebError(409, "the console is set up already; `facelatch web reset-admin` lets you back in")
        secret = secrets.token_urlsafe(24)
        with self._writing() as sql:
            sql.execute("DELETE FROM invitations")
            sql.execute("INSERT INTO invitations VALUES (?, ?)", (self._digest(secret), time.time() + SET_UP_S))
        return secret

    def set_up(self, secret: str, name: str, password: str, address: str) -> None:
        query, values = "FROM invitations WHERE digest = ? AND expires > ?", (self._digest(secret.strip()), time.time())
        sources = self._allow_attempt("", address)
        cure = "`facelatch web setup-token` makes another"
        wrong = WebError(403, f"that set-up token is wrong, used or expired; {cure}", field="token")
        if not self._database.read(f"SELECT 1 {query}", *values):
            self._count_failure(sources)
            raise wrong
        name, hashed = _checked_name(name), self._hash(password)
        with self._writing() as sql:
            if not sql.execute(f"DELETE {query}", values).rowcount:
                raise wrong
            _insert_account(sql, name, "administrator", hashed)
            self._log("account_added", "set-up token", account=name, role="administrator")

    def log_in(self, name: str, password: str, address: str) -> Caller:
        name = _folded(name)
        hashed = self._check_password(name, password, address)
        secret, now = secrets.token_urlsafe(32), time.time()
        with self._writing() as sql:
            sql.execute("DELETE FROM sessions WHERE expires <= ?", (now,))
            sql.execute(  # nothing, if the password has been changed meanwhile
                "INSERT INTO sessions SELECT ?, name, ? FROM accounts WHERE name = ? AND password = ?",
                (self._digest(secret), now + SESSION_S, name, hashed),
            )
            self._log("logged_in", f"web:{name}", address=address)
        if (caller := self.by_session(secret)) is None:
            raise WebError(401, "wrong name or password")
        return caller

    def log_out(self, caller: Caller) -> None:
        if caller.session is None:
            raise WebError(409, "an API token has no session; revoke it instead")
        with self._writing() as sql:
            sql.execute("DELETE FROM sessions WHERE digest = ?", (self._digest(caller.session),))
        self._log("logged_out", caller.actor)

    def by_session(self, secret: str) -> Caller | None:
        query = "SELECT name, role FROM sessions JOIN accounts ON name = account WHERE digest = ? AND expires > ?"
        rows = self._database.read(query, self._digest(secret), time.time())
        return next((Caller(name, role, f"web:{name}", secret) for name, role in rows), None)

    def by_token(self, secret: str) -> Caller | None:
        query = "SELECT id, name, role FROM tokens WHERE digest = ? AND (expires IS NULL OR expires > ?)"
        rows = self._database.read(query, self._digest(secret), time.time())
        return next((Caller(name, role, f"token:{name} ({token_id})") for token_id, name, role in rows), None)

    def csrf_token(self, session: str) -> str:
        return self._digest(f"csrf {session}").hex()

    def accounts(self) -> list[Account]:
        rows = self._database.read("SELECT name, role, created FROM accounts ORDER BY name")
        return [Account(name, role, _moment(created)) for name, role, created in rows]

    def add(self, name: str, role: AccountRole, password: str, actor: str) -> Account:
        name, hashed = _checked_name(name), self._hash(password)
        with self._writing() as sql:
            account = _insert_account(sql, name, role, hashed)
            sql.execute("DELETE FROM invitations")
            self._log("account_added", actor, account=name, role=role)
        return account

    def change(self, name: str, actor: str, *, role: AccountRole | None = None, password: str | None = None) -> None:
        """A new password ends the account's sessions and its lock-out. A demotion revokes an administrator's tokens."""
        name, hashed = _folded(name), None if password is None else self._hash(password)
        note = partial(self._log, "account_changed", actor, account=name, role=role, new_password=hashed is not None)
        with self._writing() as sql:
            was, stamp = _role_and_stamp(sql, name)
            changes = "role = coalesce(?, role), password = coalesce(?, password), stamp = ?"
            sql.execute(f"UPDATE accounts SET {changes} WHERE name = ?", (role, hashed, secrets.token_hex(8), name))
            _keep_an_administrator(sql)
            demoted = role in RANKS and was in RANKS and RANKS.index(role) < RANKS.index(was)
            if hashed or not demoted:
                note()
            if role not in (None, "administrator"):
                self._revoke_tokens(sql, _MADE_BY, f"web:{name}")
            if hashed:
                sql.execute("DELETE FROM sessions WHERE account = ?", (name,))
                attempts = "SELECT time FROM failures WHERE source = ?"  # an attempt's rows share its time
                sql.execute(f"DELETE FROM failures WHERE time IN ({attempts})", (self._digest(f"name {name}"),))
            self._audit.gallery.revoke(f"account {stamp}")
        if demoted and not hashed:
            note()

    def change_own_password(self, caller: Caller, current: str, new: str, address: str) -> None:
        if caller.session is None:
            raise WebError(409, "an API token has no password")
        refusal = WebError(403, "the current password is wrong", field="current")
        self._check_password(caller.name, current, address, refusal)
        self.change(caller.name, caller.actor, password=new)

    def reset_administrator(self, name: str, password: str, actor: str) -> None:
        """For the command line: whoever holds the gallery's key may always get back in."""
        if any(account.name == _folded(name) for account in self.accounts()):
            self.change(name, actor, role="administrator", password=password)
        else:
            self.add(name, "administrator", password, actor)
        with self._writing() as sql:
            sql.execute("DELETE FROM failures")

    def remove(self, name: str, actor: str) -> None:
        """Their sessions and the tokens that they made go too."""
        name = _folded(name)
        with self._writing() as sql:
            _, stamp = _role_and_stamp(sql, name)
            sql.execute("DELETE FROM accounts WHERE name = ?", (name,))
            _keep_an_administrator(sql)
            sql.execute("DELETE FROM sessions WHERE account = ?", (name,))
            tokens = self._revoke_tokens(sql, _MADE_BY, f"web:{name}")
            self._audit.gallery.revoke(f"account {stamp}")
        self._log("account_removed", actor, account=name, tokens_revoked=tokens)

    def tokens(self) -> list[Token]:
        rows = self._database.read("SELECT id, name, role, maker, created, expires FROM tokens ORDER BY created")
        return [Token(row[0], row[1], row[2], row[3], _moment(row[4]), row[5] and _moment(row[5])) for row in rows]

    def add_token(self, name: str, role: Role, actor: str, days: int | None = None) -> tuple[Token, str]:
        """The record, and the secret, which cannot be shown again."""
        name, secret, now = clean_text(name, "a token's name", 100), f"fl_{secrets.token_urlsafe(32)}", time.time()
        token_id, expires = secrets.token_hex(4), now + days * 86_400 if days else None
        with self._writing() as sql:
            row = (self._digest(secret), token_id, name, role, actor, now, expires)
            sql.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            self._log("token_added", actor, token=token_id, label=name, role=role)
        return Token(token_id, name, role, actor, _moment(now), _moment(expires) if expires else None), secret

    def revoke_token(self, token_id: str, actor: str) -> None:
        with self._writing() as sql:
            if not self._revoke_tokens(sql, "id = ?", token_id):
                raise WebError(404, "there is no such token")
        self._log("token_revoked", actor, token=token_id)

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        """It works on a full disk, since an operator must be able to log in and take access away."""
        self._database.make_room()
        with self._database.transaction(write=True) as sql:
            yield sql

    def _revoke_tokens(self, sql: sqlite3.Connection, condition: str, value: object) -> int:
        """The gallery keeps a note of each, which outlives any restore."""
        for (token_id,) in sql.execute(f"SELECT id FROM tokens WHERE {condition}", (value,)).fetchall():
            self._audit.gallery.revoke(f"token {token_id}")
        return sql.execute(f"DELETE FROM tokens WHERE {condition}", (value,)).rowcount

    def _undo_restore(self) -> None:
        """A backup brings back the tokens, accounts and sessions of its day. Those that have ended since go again."""
        is_revoked = self._audit.gallery.is_revoked
        with self._writing() as sql:
            for table, kind, key in (("tokens", "token", "id"), ("accounts", "account", "stamp")):
                stored = [value for (value,) in sql.execute(f"SELECT {key} FROM {table}")]
                void = [(value,) for value in stored if is_revoked(f"{kind} {value}")]
                sql.executemany(f"DELETE FROM {table} WHERE {key} = ?", void)
            for entry in self._audit.entries(Filter(types=("admin",), reason="restored")):
                if sql.execute("INSERT OR IGNORE INTO restores VALUES (?)", (entry.event.time.isoformat(),)).rowcount:
                    # Where no note survived, any of them may have been revoked.
                    in_doubt = entry.event.details.get("unchecked") and not entry.event.details.get("trusted")
                    for table in ("sessions", "accounts", "tokens") if in_doubt else ("sessions",):
                        sql.execute(f"DELETE FROM {table}")

    def _check_password(self, name: str, password: str, address: str, refusal: WebError | None = None) -> str:
        sources = self._allow_attempt(name, address)
        rows = self._database.read("SELECT password FROM accounts WHERE name = ?", name)
        if rows:
            with suppress(VerifyMismatchError):
                self._hasher.verify(rows[0][0], self._peppered(password))
                with self._writing() as sql:
                    sql.execute("DELETE FROM failures WHERE source = ?", (sources[0],))
                return rows[0][0]
        else:
            self._hasher.hash(self._peppered(password))  # an unknown name takes as long
        self._count_failure(sources)
        self._log("log_in_failed", "anonymous", account=name if rows else None, address=address)  # it may be a password
        raise refusal or WebError(401, "wrong name or password")

    def _allow_attempt(self, name: str, address: str) -> list[bytes]:
        limits = {
            self._digest(f"pair {address} {name}"): FAILURES_OF_PAIR,
            self._digest(f"address {address}"): FAILURES_OF_ADDRESS,
            self._digest(f"name {name}"): FAILURES_OF_NAME,
        }
        query, now = "SELECT count(*), min(time) FROM failures WHERE source = ? AND time BETWEEN ? AND ?", time.time()
        for source, limit in limits.items():
            count, oldest = self._database.read(query, source, now - FAILURE_WINDOW_S, now)[0]
            if count >= limit:
                wait_s = int(oldest + FAILURE_WINDOW_S - now) + 1
                raise WebError(429, f"too many failed attempts; try again in {wait_s // 60 + 1} min", retry_s=wait_s)
        return list(limits)

    def _count_failure(self, sources: list[bytes]) -> None:
        now = time.time()
        with self._writing() as sql:
            sql.execute("DELETE FROM failures WHERE time < ?", (now - FAILURE_WINDOW_S,))
            sql.executemany("INSERT INTO failures VALUES (?, ?)", [(source, now) for source in sources])

    def _hash(self, password: str) -> str:
        if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
            raise WebError(422, f"a password needs {MIN_PASSWORD} to {MAX_PASSWORD} characters", field="password")
        return self._hasher.hash(self._peppered(password))

    def _peppered(self, password: str) -> bytes:
        return self._digest(f"password {unicodedata.normalize('NFKC', password)}")

    def _digest(self, text: str) -> bytes:
        return hmac.digest(self._key, text.encode(errors="surrogatepass"), "sha256")

    def _log(self, action: str, actor: str, **details: Detail) -> None:
        known = {key: value for key, value in details.items() if value is not None}
        self._audit.append(Event(type="admin", reason=action, details={"actor": actor, **known}))


def _keep_an_administrator(sql: sqlite3.Connection) -> None:
    if not sql.execute("SELECT 1 FROM accounts WHERE role = 'administrator'").fetchone():
        raise WebError(409, "that would leave no administrator", field="role")


def _insert_account(sql: sqlite3.Connection, name: str, role: AccountRole, hashed: str) -> Account:
    row = (name, role, hashed, now := time.time(), secrets.token_hex(8))
    if not sql.execute("INSERT OR IGNORE INTO accounts VALUES (?, ?, ?, ?, ?)", row).rowcount:
        raise WebError(409, f"there is an account called {name} already", field="name")
    return Account(name, role, _moment(now))


def _role_and_stamp(sql: sqlite3.Connection, name: str) -> tuple[AccountRole, str]:
    if found := sql.execute("SELECT role, stamp FROM accounts WHERE name = ?", (name,)).fetchone():
        return found
    raise WebError(404, "there is no such account")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name.strip()).casefold().encode(errors="replace").decode()


def _checked_name(name: str) -> str:
    if not _NAME.fullmatch(name := _folded(name)):
        rule = "an account's name is one word of up to 64 letters and digits, and may hold . _ @ -"
        raise WebError(422, rule, field="name")
    return name


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds), timezone.utc)
