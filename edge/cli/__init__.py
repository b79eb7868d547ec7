"""The `facelatch` command. Each command's module imports what is heavy only when the command runs."""

import click

from edge.cli.group import LazyGroup

COMMANDS = {
    "audit": "edge.cli.audit:audit",
    "bench": "edge.cli.bench:bench",
    "demo": "edge.cli.demo:demo",
    "doctor": "edge.cli.doctor:doctor",
    "door": "edge.cli.door:door",
    "eval": "edge.cli.evaluate:evaluate",
    "fleet": "edge.cli.fleet:fleet",
    "expression": "edge.cli.companions:expression",
    "fit": "edge.cli.fit:fit",
    "gallery": "edge.cli.gallery:gallery",
    "identify": "edge.cli.identify:identify",
    "landmarks": "edge.cli.companions:landmarks",
    "match": "edge.cli.companions:match",
    "occlusion": "edge.cli.companions:occlusion",
    "run": "edge.cli.run:run",
    "serve": "edge.cli.serve:serve",
    "verify": "edge.cli.identify:verify",
    "web": "edge.cli.serve:web",
}


@click.group(cls=LazyGroup, lazy_commands=COMMANDS)
@click.version_option(package_name="facelatch")
def main() -> None:
    """Face recognition for door terminals that keeps working behind masks, sunglasses and scarves."""
