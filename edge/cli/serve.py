"""`facelatch serve` and `facelatch web`."""

import functools
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.audit import with_log
from edge.cli.options import EXISTING_FILE, FOLDER, backend_option, bundle_option, gallery_option, key_option
from edge.errors import ConfigError

if TYPE_CHECKING:
    from edge.terminal.audit import AuditLog
    from edge.web.accounts import Accounts, Role


@click.command()
@gallery_option
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but a loopback address needs TLS.")
@click.option("--certificate", type=EXISTING_FILE, help="From `facelatch web certificate`, or your own, in PEM.")
@click.option("--certificate-key", type=EXISTING_FILE)
@click.option("--name", "names", multiple=True, help="A host name to answer to, besides the certificate's.")
@click.option("--false-accept-rate", type=click.FloatRange(1e-6, 1e-2), default=1e-3, show_default=True)
@key_option
@bundle_option
@backend_option
def serve(port: int, host: str, names: tuple[str, ...], backend: str, false_accept_rate: float, **paths: Any) -> None:
    """Serve the console and the HTTP API, with no door. It creates the gallery if there is none.

    For the live view, the door's controls and the visitor's screen, use `facelatch run --port`.
    """
    from edge.terminal.config import WebSettings
    from edge.web.settings import ServerSettings, listen

    files = {name: path and str(path) for name, path in paths.items()}
    web = WebSettings(
        host=host,
        port=port,
        names=names,
        certificate_file=files["certificate"],
        certificate_key_file=files["certificate_key"],
    )
    settings = ServerSettings(
        gallery=files["gallery"],
        key_file=files["key"],
        bundle=files["bundle"],
        backend=backend,
        false_accept_rate=false_accept_rate,
        web=web,
    )
    with listen(web) as listener:
        from edge.web import server

        server.serve(settings, listener)


@click.group()
def web() -> None:
    """Make a TLS certificate or an API token, or get back into the console."""


@web.command()
@click.argument("names", nargs=-1)
@click.option("--output", "-o", type=FOLDER, default=".", help="Where to write web.crt and web.key [here].")
@click.option("--overwrite", is_flag=True, help="Replace a certificate that is there.")
def certificate(names: tuple[str, ...], output: Path, overwrite: bool) -> None:
    """Make a self-signed certificate.

    NAMES are the host names and IP addresses that browsers will use [this machine's name, also with .local].
    """
    import socket

    from edge.web.certificate import VALID_DAYS, make_certificate

    names = names or (socket.gethostname(), f"{socket.gethostname().partition('.')[0]}.local")
    public, private = output.absolute() / "web.crt", output.absolute() / "web.key"
    if (public.exists() or private.exists()) and not overwrite:
        raise ConfigError(f"{output} holds a certificate already; add --overwrite to replace it")
    output.mkdir(parents=True, exist_ok=True)
    fingerprint = make_certificate(names, public, private)
    click.echo(f"valid for {VALID_DAYS} days, for {', '.join(names)}\nSHA-256 fingerprint: {fingerprint}\n")
    click.echo("Give both files to `facelatch serve`, or put this in terminal.toml:\n")
    click.echo(f'[web]\nhost = "0.0.0.0"\ncertificate_file = "{public}"\ncertificate_key_file = "{private}"')


def with_accounts(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the open accounts, and whom the audit log should name."""

    @with_log
    @functools.wraps(command)
    def run(log: "AuditLog", **options: Any) -> None:
        from edge.web.settings import check_installed

        check_installed()
        from edge.web.accounts import Accounts

        with closing(Accounts(log)) as accounts:
            command(accounts, log.gallery.actor, **options)

    return run


@web.command()
@with_accounts
def setup_token(accounts: "Accounts", _actor: str) -> None:
    """Print a new one-time token for making the first administrator."""
    click.echo(accounts.new_set_up_token())


@web.command()
@click.argument("name")
@with_accounts
def reset_admin(accounts: "Accounts", actor: str, name: str) -> None:
    """Make NAME an administrator with a new password, and lift the log-in limits."""
    password = click.prompt("New password", hide_input=True, confirmation_prompt=True, err=True)
    accounts.reset_administrator(name, password, actor)
    click.echo(f"{name} is an administrator, and can log in now")


@web.command()
@click.argument("name")
@click.option("--role", type=click.Choice(["screen", "auditor", "viewer", "operator", "administrator"]), required=True)
@click.option("--days", type=click.IntRange(1, 3650), help="Until it expires [never].")
@with_accounts
def token(accounts: "Accounts", actor: str, name: str, role: "Role", days: int | None) -> None:
    """Print a new API token. The console lists and revokes them.

    The visitor's screen is at /screen#TOKEN, with a token of the role `screen`.
    """
    click.echo(accounts.add_token(name, role, actor, days)[1])
