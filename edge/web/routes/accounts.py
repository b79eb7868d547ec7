"""Setting up, logging in, accounts and API tokens."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Request, Response
from pydantic import Field

from edge.web.accounts import MAX_PASSWORD, SESSION_S, Account, AccountRole, Caller, Role, Token
from edge.web.errors import WebError
from edge.web.fields import Body
from edge.web.routing import COOKIE, TheCaller, TheServices, guarded_router, needs
from edge.web.services import Services

Name = Annotated[str, Field(max_length=100)]
Password = Annotated[str, Field(max_length=MAX_PASSWORD)]

router = guarded_router("access")


class Credentials(Body):
    name: Name
    password: Password


class FirstAdministrator(Credentials):
    token: Name


class NewAccount(Credentials):
    role: AccountRole


class AccountChange(Body):
    role: AccountRole | None = None
    password: Password | None = None


class PasswordChange(Body):
    current: Password
    new: Password


class NewToken(Body):
    name: Name
    role: Role
    days: int | None = Field(None, ge=1, le=3650, description="Until it expires [never].")


@dataclass(frozen=True)
class SetUpState:
    needed: bool


@dataclass(frozen=True)
class Session:
    name: str
    role: Role
    csrf_token: str | None  # null for an API token, which needs none
    has_door: bool
    has_fleet: bool  # this is its administration host
    is_copy: bool  # a restored copy, which has not been declared the replacement


@dataclass(frozen=True)
class IssuedToken(Token):
    secret: str


@router.get("/setup", openapi_extra=needs("anyone", "public"))
def set_up_state(services: TheServices) -> SetUpState:
    return SetUpState(services.accounts.needs_set_up())


@router.post("/setup", status_code=201, openapi_extra=needs("anyone", "passwords"))
def set_up(first: FirstAdministrator, request: Request, services: TheServices) -> SetUpState:
    """Make the first administrator, with the token that the server printed."""
    with services.password_turn:
        services.accounts.set_up(first.token, first.name, first.password, _address(request))
    return SetUpState(needed=False)


@router.post("/session", openapi_extra=needs("anyone", "passwords"))
def log_in(credentials: Credentials, request: Request, response: Response, services: TheServices) -> Session:
    with services.password_turn:
        caller = services.accounts.log_in(credentials.name, credentials.password, _address(request))
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(COOKIE, str(caller.session), SESSION_S, httponly=True, samesite="strict", secure=secure)
    return _session(services, caller)


@router.get("/session", openapi_extra=needs("viewer", auditor=True))
async def session(services: TheServices, caller: TheCaller) -> Session:
    return _session(services, caller)


@router.delete("/session", status_code=204, openapi_extra=needs("viewer", auditor=True))
def log_out(response: Response, services: TheServices, caller: TheCaller) -> None:
    services.accounts.log_out(caller)
    response.delete_cookie(COOKIE)


@router.put("/session/password", status_code=204, openapi_extra=needs("viewer", "passwords", auditor=True))
def change_password(change: PasswordChange, request: Request, services: TheServices, caller: TheCaller) -> None:
    """Ends all of the account's sessions, this one included."""
    with services.password_turn:
        services.accounts.change_own_password(caller, change.current, change.new, _address(request))


@router.get("/accounts", openapi_extra=needs("administrator"))
def list_accounts(services: TheServices) -> list[Account]:
    return services.accounts.accounts()


@router.post("/accounts", status_code=201, openapi_extra=needs("administrator", "passwords"))
def add_account(account: NewAccount, services: TheServices, caller: TheCaller) -> Account:
    with services.password_turn:
        return services.accounts.add(account.name, account.role, account.password, caller.actor)


@router.patch("/accounts/{name}", status_code=204, openapi_extra=needs("administrator", "passwords"))
def change_account(name: str, change: AccountChange, services: TheServices, caller: TheCaller) -> None:
    if change.role is None and change.password is None:
        raise WebError(422, "give a role or a password")
    with services.password_turn:
        services.accounts.change(name, caller.actor, role=change.role, password=change.password)


@router.delete("/accounts/{name}", status_code=204, openapi_extra=needs("administrator"))
def remove_account(name: str, services: TheServices, caller: TheCaller) -> None:
    """Also revokes the API tokens that the account made."""
    services.accounts.remove(name, caller.actor)


@router.get("/tokens", openapi_extra=needs("administrator"))
def list_tokens(services: TheServices) -> list[Token]:
    return services.accounts.tokens()


@router.post("/tokens", status_code=201, openapi_extra=needs("administrator"))
def add_token(wanted: NewToken, services: TheServices, caller: TheCaller) -> IssuedToken:
    """The secret is shown this once."""
    token, secret = services.accounts.add_token(wanted.name, wanted.role, caller.actor, wanted.days)
    return IssuedToken(**vars(token), secret=secret)


@router.delete("/tokens/{token_id}", status_code=204, openapi_extra=needs("administrator"))
def revoke_token(token_id: str, services: TheServices, caller: TheCaller) -> None:
    services.accounts.revoke_token(token_id, caller.actor)


def _session(services: Services, caller: Caller) -> Session:
    csrf_token = caller.session and services.accounts.csrf_token(caller.session)
    has_fleet = services.gallery.is_fleet_host
    return Session(caller.name, caller.role, csrf_token, services.has_door, has_fleet, services.is_copy)


def _address(request: Request) -> str:
    return request.client.host if request.client else "unknown"
