"""A command group that loads commands on demand and prints users' errors as one line."""

import atexit
import errno
import gc
import pkgutil
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import click

from edge.errors import FacelatchError

# Python's last collections would take a tenth of a short command's time. Whatever needs closing is closed explicitly.
atexit.register(gc.freeze)

EXTRAS = {"onnx": "export", "scipy": "lab", "torch": "train"}  # by a package that the extra installs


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

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for name, target in self._lazy_commands.items():
            heading = "For engineers, with the `lab` extra" if target.startswith("facelatch_lab") else "Commands"
            sections[heading].append((name, pkgutil.resolve_name(target).get_short_help_str(100)))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FacelatchError as error:
            raise Refusal(str(error)) from error
        except ModuleNotFoundError as error:
            if not (extra := EXTRAS.get(error.name or "")):
                raise
            raise Refusal(f'this command needs the `{extra}` extra: pip install ".[{extra}]"') from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # Click ends quietly when the reader has gone
                raise
            raise Refusal(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from error
