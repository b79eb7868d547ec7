"""Options that every training command takes."""

import click

from edge.cli.options import EXISTING_FOLDER

fairface_option = click.option("--fairface", type=EXISTING_FOLDER, help="FairFace, as `prepare photos` writes it.")
seed_option = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
device_option = click.option(
    "--device", type=click.Choice(["auto", "cuda", "cpu"]), default="auto", help="auto is CUDA where PyTorch sees it."
)
