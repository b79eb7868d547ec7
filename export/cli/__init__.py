"""The `facelatch-export` command."""

import importlib.util

import click

from edge.backends.cores import require_all_cores
from edge.cli.group import LazyGroup
from edge.errors import FacelatchError

COMMANDS = {
    "adapt": "export.cli.adapt:adapt",
    "bundle": "export.cli.bundle:bundle",
    "engines": "export.cli.engines:engines",
    "fetch": "export.cli.fetch:fetch",
    "inspect": "export.cli.inspect:inspect",
    "liveness": "export.cli.liveness:liveness",
    "train": "export.train.cli:train",
}
EXTRAS = {"train": "torch"}  # every other command needs only the `export` extra


@click.group(cls=LazyGroup, lazy_commands=COMMANDS)
@click.version_option(package_name="facelatch")
@click.pass_context
def main(context: click.Context) -> None:
    """Turn a trunk, an occlusion network and a mask dictionary into a bundle and TensorRT engines."""
    module = EXTRAS.get(context.invoked_subcommand or "")
    if not importlib.util.find_spec(module or "onnx"):
        extra = "train" if module else "export"
        raise FacelatchError(f'this command needs the `{extra}` extra: pip install ".[{extra}]"')
    if context.invoked_subcommand not in ("engines", "inspect"):
        require_all_cores("this command")
