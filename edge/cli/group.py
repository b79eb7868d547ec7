"""A command group that loads commands on demand and prints users' errors as one line."""

import atexit
import errno
import gc
import pkgutil
from collections.abc import Mapping
from typing import Any

import click

from edge.errors import FacelatchError

# Python's last collections would take a tenth of a short command's time. Whatever needs closing is closed explicitly.
atexit.register(gc.freeze)


class Refusal(click.ClickException):
    exit_code = 2  # 1 means that some inputs were refused and the rest went through


class LazyGroup(click.Group):
    def __init__(self, *args: Any, lazy_commands: Mapping[str, str], **kwargs: Any) -> None:
        kwargs["context_settings"] = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
        super().__init__(*args, **kwargs)
        self._lazy_commands = lazy_commands

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._lazy_commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = self._lazy_commands.get(cmd_name)
        return pkgutil.resolve_name(target) if target else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FacelatchError as error:
            raise Refusal(str(error)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # Click ends quietly when the reader has gone
                raise
            raise Refusal(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error
