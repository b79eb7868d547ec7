"""`facelatch demo`."""

from pathlib import Path

import click

from edge.cli.options import FILE, announce_backend, backend_option, bundle_option, print_table


@click.command()
@click.option("--out", type=FILE, default="facelatch-demo.png", show_default=True, help="The picture to write.")
@bundle_option
@backend_option
def demo(out: Path, bundle: Path | None, backend: str) -> None:
    """Enrol two public-domain portraits, try them behind masks, sunglasses and scarves, and draw the result."""
    from edge.demo import contact_sheet, run_trials

    trials, description = run_trials(bundle, backend)
    announce_backend(description)
    rows = [[trial.name, trial.caption, trial.matches[0].summary() if trial.matches else "no face"] for trial in trials]
    print_table(["who", "probe", "decision"], rows)
    contact_sheet(trials).save(out, "JPEG" if out.suffix.lower() in {".jpg", ".jpeg"} else "PNG")
    click.echo("The probes are altered copies of the enrolled portraits, so these scores flatter the product.")
    click.echo(f"Faces, covered blocks and scores are drawn in {out}")
