"""The `facelatch` command. Each command's module imports what is heavy only when the command runs."""

import click

from edge.cli.group import LazyGroup

COMMANDS = {
    "demo": "edge.cli.demo:demo",
    "gallery": "edge.cli.gallery:gallery",
    "run": "edge.cli.run:run",
    "doctor": "edge.cli.doctor:doctor",
    "door": "edge.cli.door:door",
    "audit": "edge.cli.audit:audit",
    "report": "edge.cli.report:report",
    "serve": "edge.cli.serve:serve",
    "web": "edge.cli.serve:web",
    "fleet": "edge.cli.fleet:fleet",
    "identify": "edge.cli.identify:identify",
    "verify": "edge.cli.identify:verify",
    "eval": "facelatch_lab.cli.evaluate:evaluate",
    "bench": "facelatch_lab.cli.bench:bench",
    "fit": "facelatch_lab.cli.fit:fit",
    "match": "facelatch_lab.cli.methods:match",
    "landmarks": "facelatch_lab.cli.methods:landmarks",
    "occlusion": "facelatch_lab.cli.methods:occlusion",
    "expression": "facelatch_lab.cli.methods:expression",
}


@click.group(cls=LazyGroup, lazy_commands=COMMANDS)
@click.version_option(package_name="facelatch")
def main() -> None:
    """Face recognition for door terminals that keeps working behind masks, sunglasses and scarves."""
