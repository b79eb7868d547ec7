#!/opt/facelatch/current/bin/python
"""`facelatch` and `facelatch-export` on an installed terminal: as the service's user, with the config's defaults."""

import importlib.util
import os
import pwd
import resource
import sys
from contextlib import suppress
from pathlib import Path

from edge.errors import FacelatchError
from edge.terminal.config import TerminalConfig, load_config

CONFIG = Path("/etc/facelatch/terminal.toml")
STATE = Path("/var/lib/facelatch")
ENGINES = Path("/var/cache/facelatch/engines")
REAL_TIME_PRIORITY = 50


def become_the_service() -> None:
    """Whatever root wrote in the gallery's folder, the service could not read."""
    owner = STATE.stat().st_uid
    if os.geteuid() not in (0, owner):
        sys.exit("run this with sudo")
    with suppress(ValueError, OSError):  # as the unit does, so that `door test` times pulses as the service would
        resource.setrlimit(resource.RLIMIT_RTPRIO, (REAL_TIME_PRIORITY, REAL_TIME_PRIORITY))
    if os.geteuid() != owner:
        user = pwd.getpwuid(owner)
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(owner)
    os.umask(0o077)
    for variable in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"):
        os.environ.pop(variable, None)
    os.environ.update(HOME=str(STATE), XDG_CACHE_HOME=str(ENGINES.parent), FACELATCH_ENGINES=str(ENGINES))
    os.environ["FACELATCH_CONFIG"] = str(CONFIG)


def take_defaults(config: TerminalConfig) -> None:
    values = {"GALLERY": config.gallery, "KEY": config.key_file, "BUNDLE": config.bundle, "BACKEND": config.backend}
    os.environ.update({f"FACELATCH_{name}": str(value) for name, value in values.items() if value is not None})


def run(program: str, *arguments: str) -> None:
    path = Path(sys.executable).with_name(program)
    os.execv(path, [str(path), *arguments])


def refresh_engines(config: TerminalConfig) -> None:
    """For the bundle that the terminal will open, which need not be the one that was installed last."""
    if config.backend != "cpu" and importlib.util.find_spec("tensorrt"):  # if it is missing, `run` says so
        from edge.gallery.bundles import bundle_for

        run(
            "facelatch-export",
            "engines",
            "--bundle",
            str(bundle_for(config.gallery, config.bundle, config.key_file).folder),
        )


def main(called_as: str, *arguments: str) -> None:
    become_the_service()
    try:
        config = load_config(CONFIG)
        take_defaults(config)
        if arguments == ("--refresh-engines",):
            refresh_engines(config)
        else:
            run("facelatch-export" if Path(called_as).name == "facelatch-export" else "facelatch", *arguments)
    except FacelatchError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main(*sys.argv)
