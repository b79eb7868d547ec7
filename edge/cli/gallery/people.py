"""Commands that show people."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.gallery.common import find_person, with_gallery
from edge.cli.options import FILE, json_option, loading, print_json

if TYPE_CHECKING:
    from edge.gallery.records import Person
    from edge.gallery.store import Gallery

group_option = click.option("--group", help="Only the members of this group.")


@click.command("list")
@group_option
@json_option
@with_gallery
@loading()
def list_people(gallery: "Gallery", group: str | None, as_json: bool) -> None:
    """List everybody, by name."""
    _print_people(gallery, gallery.search(group=group, limit=None).people, as_json)


@click.command()
@click.argument("words", nargs=-1, required=True)
@group_option
@json_option
@with_gallery
@loading()
def search(gallery: "Gallery", words: tuple[str, ...], group: str | None, as_json: bool) -> None:
    """Find people by part of a name, external id or card.

    Case and accents do not matter.
    """
    _print_people(gallery, gallery.search(" ".join(words), group=group, limit=None).people, as_json)


@click.command()
@click.argument("who")
@json_option
@with_gallery
def show(gallery: "Gallery", who: str, as_json: bool) -> None:
    """Show a person and their templates.

    WHO is an id, an external id or a name.
    """
    from edge.bundle.patterns import blocks_of, describe

    person = find_person(gallery, who)
    templates, access = gallery.templates_of(person.id), _access_now(gallery, [person])[0]
    if as_json:
        summaries = [
            {
                "id": template.id,
                "occluded_blocks": blocks_of(template.pattern),
                "quality": template.quality,
                "has_crop": template.crop is not None,
                "created_at": template.created_at.isoformat(),
                "origin": template.origin,
                "expires_at": template.expires_at and template.expires_at.isoformat(),
            }
            for template in templates
        ]
        print_json({**_as_json(person, access), "templates": summaries})
        return
    lines = [
        ("name", person.name),
        ("id", person.id),
        ("access now", access.replace("_", " ")),
        *([("suspended by", person.suspension)] if person.suspension else []),
        ("external id", person.external_id),
        ("card", person.card),
        ("groups", ", ".join(person.groups)),
        ("valid from", _local(person.valid_from)),
        ("expires", _local(person.valid_until)),
        ("schedule", person.schedule or ", ".join(f"{one.name} (by group)" for one in gallery.hours_of(person) or ())),
        ("without face", person.without_face and person.without_face.replace("_", " ").replace("pin", "PIN")),
        ("long unlock", "yes" if person.long_unlock else None),
        ("consent", person.consent and f"{_local(person.consent.given_at)}  {person.consent.reference or ''}"),
        ("withdrawn", person.consent and _local(person.consent.withdrawn_at)),
        ("erased on", _local(person.retain_until)),
        ("enrolled", _local(person.enrolled_at)),
    ]
    for template in templates:
        facts = [describe(template.pattern), f"quality {template.quality:.2f}"]
        if template.expires_at:
            facts.append(f"learned at the door on {template.created_at:%Y-%m-%d}, until {template.expires_at:%Y-%m-%d}")
        else:
            facts.append(f"enrolled on {template.created_at:%Y-%m-%d}{', crop kept' if template.crop else ''}")
        lines.append(("template", f"{template.id}  {', '.join(facts)}"))
    for label, value in lines:
        click.echo(f"{label:<13}{value or '-'}".rstrip())


@click.command()
@click.argument("who")
@click.option("--output", "-o", type=FILE, help="A new file, readable by you alone [standard output].")
@with_gallery
def export(gallery: "Gallery", who: str, output: Path | None) -> None:
    """Write out all that is held on one person, with their door history, as JSON.

    The copy is not encrypted.
    """
    from edge.errors import GalleryError
    from edge.gallery.export import export_person
    from edge.system.files import replacing
    from edge.terminal.audit import AuditLog, Filter
    from edge.terminal.audit.formats import as_record

    person = find_person(gallery, who)
    if output and output.exists():
        raise GalleryError(f"{output} exists already")
    exported = export_person(gallery, person.id)
    with AuditLog(gallery) as audit:
        exported["events"] = [as_record(entry) for entry in audit.entries(Filter(person_id=person.id))]
    if output is None:
        print_json(exported)
        return
    with replacing(output) as draft:
        draft.write_text(json.dumps(exported, indent=2, ensure_ascii=False) + "\n", "utf-8")
    click.echo(f"exported {person.name} to {output}")


def _print_people(gallery: "Gallery", people: Sequence["Person"], as_json: bool) -> None:
    answers = list(zip(people, _access_now(gallery, people), strict=True))
    if as_json:
        sys.stdout.writelines(json.dumps(_as_json(*answer)) + "\n" for answer in answers)
        return
    # Rich's own table takes a minute over 100,000 rows.
    rows = [("id", "name", "external id", "card", "groups", "access now")]
    for person, answer in answers:
        access = answer.replace("_", " ")
        rows.append(
            (person.id, person.name, person.external_id or "", person.card or "", ", ".join(person.groups), access)
        )
    if people:
        columns = [_padded(column) for column in zip(*rows, strict=True)]
        click.echo("\n".join("  ".join(cells).rstrip() for cells in zip(*columns, strict=True)))
    click.echo(f"{len(people)} {'person' if len(people) == 1 else 'people'}", err=True)


def _padded(cells: Sequence[str]) -> list[str]:
    from rich.cells import cell_len

    lengths = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
    width = max(lengths)
    return [cell + " " * (width - length) for cell, length in zip(cells, lengths, strict=True)]


def _as_json(person: "Person", access: str) -> dict[str, Any]:
    return {**person.to_json(), "access": access}


def _access_now(gallery: "Gallery", people: Sequence["Person"]) -> list[str]:
    from edge.gallery.access import AccessCheck

    return [barred.value if barred else "allowed" for barred in AccessCheck(gallery).why_each_barred(people)]


def _local(moment: datetime | None) -> str | None:
    return f"{moment.astimezone():%Y-%m-%d %H:%M %Z}" if moment else None
