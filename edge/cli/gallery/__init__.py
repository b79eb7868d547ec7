"""`facelatch gallery`."""

import click

from edge.cli.group import LazyGroup

COMMANDS = {
    "add": "edge.cli.gallery.add:add",
    "backup": "edge.cli.gallery.upkeep:backup",
    "check": "edge.cli.gallery.upkeep:check",
    "edit": "edge.cli.gallery.changes:edit",
    "export": "edge.cli.gallery.people:export",
    "holiday": "edge.cli.gallery.schedules:holiday",
    "import": "edge.cli.gallery.import_:import_people",
    "keep-crops": "edge.cli.gallery.upkeep:keep_crops",
    "list": "edge.cli.gallery.people:list_people",
    "purge": "edge.cli.gallery.changes:purge",
    "re-embed": "edge.cli.gallery.reembed:re_embed",
    "reinstate": "edge.cli.gallery.changes:reinstate",
    "remove": "edge.cli.gallery.changes:remove",
    "remove-template": "edge.cli.gallery.changes:remove_template",
    "rename": "edge.cli.gallery.changes:rename",
    "restore": "edge.cli.gallery.upkeep:restore",
    "rotate-key": "edge.cli.gallery.upkeep:rotate_key",
    "schedule": "edge.cli.gallery.schedules:schedule",
    "search": "edge.cli.gallery.people:search",
    "show": "edge.cli.gallery.people:show",
    "suspend": "edge.cli.gallery.changes:suspend",
    "take-over": "edge.cli.gallery.upkeep:take_over",
}


@click.group(cls=LazyGroup, lazy_commands=COMMANDS)
def gallery() -> None:
    """Enrol and manage people, and look after their encrypted store."""
