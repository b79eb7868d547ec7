"""Commands for the store as a whole."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edge.cli.gallery.common import after_change, confirm, with_gallery, yes_option
from edge.cli.options import EXISTING_FILE, FILE, gallery_option, json_option, key_option, print_json
from edge.errors import GalleryError

if TYPE_CHECKING:
    from edge.gallery.carry_over import Carried
    from edge.gallery.store import Gallery

passphrase_option = click.option(
    "--passphrase-file",
    type=EXISTING_FILE,
    envvar="FACELATCH_PASSPHRASE_FILE",
    help="A UTF-8 file whose first line is the passphrase [ask].",
)


@click.command()
@click.argument("file", type=FILE)
@passphrase_option
@click.option("--overwrite", is_flag=True, help="Replace FILE, once the new backup is whole.")
@with_gallery
def backup(gallery: "Gallery", file: Path, passphrase_file: Path | None, overwrite: bool) -> None:
    """Back up the gallery and audit log while they run.

    The file and its passphrase are all that a restore needs.
    """
    from edge.gallery.backup import back_up
    from edge.terminal.audit import find_log_damage

    if file.exists() and not overwrite:
        raise GalleryError(f"{file} exists already; add --overwrite to replace it")
    if damage := find_log_damage(gallery):
        if file.exists():  # it may hold the last good copy of the log
            raise GalleryError(f"{file} was kept, because the audit log is damaged: {damage}; back up to a new file")
        click.echo(f"warning: the audit log is damaged: {damage}", err=True)
    people = back_up(gallery, file, _passphrase(passphrase_file, new=True))
    click.echo(f"backed up to {file}; people: {people}")


@click.command()
@click.argument("file", type=EXISTING_FILE)
@gallery_option
@key_option
@passphrase_option
@click.option("--replacement", is_flag=True, help="The original is gone for good: take its place, as `take-over` does.")
@click.option("--trust-backup", is_flag=True, help="Do not suspend those whose changes since the backup are lost.")
@yes_option
def restore(
    file: Path, gallery: Path, key: Path | None, passphrase_file: Path | None, yes: bool, **options: Any
) -> None:
    """Restore a backup. Access that was taken away since stays so.

    Anywhere but in the original's folder, the result is a copy to try out, until `take-over`.
    """
    from edge.gallery import backup as backups
    from edge.gallery.store import Gallery

    if replace := Gallery.exists(gallery):
        confirm(f"Replace the gallery in {gallery}? People enrolled since the backup will be lost.", yes)
    passphrase = _passphrase(passphrase_file, new=False)
    done = backups.restore(file, gallery, passphrase, key_file=key, replace=replace, **options)
    click.echo(f"restored to {gallery}; people: {done.people}")
    if done.dropped:
        click.echo(f"enrolled since the backup, and dropped: {done.dropped}")
    _report(done.carried)
    if done.is_copy:
        click.echo("this is a copy; if it replaces the original, run `facelatch gallery take-over`")
    click.echo(f"key: {done.key_file}")


@click.command()
@yes_option
@with_gallery
def take_over(gallery: "Gallery", yes: bool) -> None:
    """Declare a restored copy the replacement of its original.

    From then on it takes the original's place in a fleet, and its erasures count for every restore.
    """
    from edge.gallery import backup as backups

    if gallery.is_copy:
        confirm("Is the original stopped for good?", yes)
    _report(backups.take_over(gallery))
    click.echo(f"{gallery.folder} now replaces the original")


def _report(carried: "Carried") -> None:
    if carried.erased_again:
        click.echo(f"erased since the backup, and erased again: {carried.erased_again}")
    for person in carried.restricted:
        click.echo(f"keeps the changes to their access since the backup: {person.name} ({person.id})")
    for person in carried.in_doubt:
        click.echo(f"suspended {person.name} ({person.id}): {(person.suspension or '').partition(': ')[2]}")
    if carried.in_doubt:
        click.echo("check them, and let them back in with `facelatch gallery reinstate WHO` or `--after-restore`")


@click.command()
@json_option
@with_gallery
def check(gallery: "Gallery", as_json: bool) -> None:
    """Read and authenticate every record.

    Exits with 1 if anything is wrong.
    """
    from edge.gallery.integrity import find_damage, find_exposure

    problems = find_damage(gallery)
    try:
        problems += find_exposure(gallery)
        counts = {"people": gallery.count(), "templates": gallery.template_count()}
    except GalleryError:
        if not problems:
            raise
        counts = {}  # too damaged to count
    facts = {
        "id": gallery.id,
        "key": str(gallery.key_file.path),
        "feature_space": gallery.feature_space,
        "keep_crops": gallery.keep_crops,
        **counts,
    }
    if as_json:
        print_json({"ok": not problems, **facts, "problems": problems})
    else:
        for label, value in facts.items():
            click.echo(f"{label.replace('_', ' '):<15}{value}")
        click.echo("\n".join(f"problem: {problem}" for problem in problems) or "no problems found")
    if problems:
        raise SystemExit(1)


@click.command()
@with_gallery
def rotate_key(gallery: "Gallery") -> None:
    """Replace the master key. Backups stay valid."""
    gallery.rotate_key()
    click.echo(f"the new key is in {gallery.key_file.path}; copies of the old one no longer open this gallery")
    after_change(gallery)


@click.command()
@click.argument("setting", type=click.Choice(["on", "off"]))
@yes_option
@with_gallery
def keep_crops(gallery: "Gallery", setting: str, yes: bool) -> None:
    """Choose whether enrolment keeps encrypted face crops.

    With them, `re-embed` can move to a new trunk without new photos.
    """
    if setting == "off" and gallery.keep_crops:
        confirm("Delete every crop that was kept?", yes)
    gallery.set_keep_crops(setting == "on")
    click.echo("crops are kept from now on" if setting == "on" else "no crops are kept")
    after_change(gallery)


def _passphrase(file: Path | None, *, new: bool) -> str:
    if file is None:
        return click.prompt("Passphrase", hide_input=True, confirmation_prompt=new, err=True)
    try:
        with file.open(encoding="utf-8-sig") as lines:
            return lines.readline().rstrip("\n")
    except UnicodeDecodeError:
        raise GalleryError(f"{file} is not UTF-8 text") from None
