"""`facelatch-export engines`."""

import functools
from pathlib import Path
from typing import Literal

import click

from edge.cli.options import bundle_option, json_option, print_json


@click.command()
@bundle_option
@click.option(
    "--precision",
    type=click.Choice(["int8", "float"]),
    help="int8 builds what `facelatch --precision int8` runs [float: FP16].",
)
@click.option("--force", is_flag=True, help="Time the kernels anew and build every engine, even a fresh one.")
@json_option
def engines(bundle: Path | None, precision: Literal["int8", "float"] | None, force: bool, as_json: bool) -> None:
    """Build the TensorRT engines for this machine.

    The GPU's kernels are compared with the CPU first, and each engine with ONNX Runtime before it is kept. Fresh
    ones are left alone. They go to your cache folder, or to the one that FACELATCH_ENGINES names.
    """
    from edge.backends.trt.gpu import open_gpu
    from edge.bundle.installed import chosen_bundle

    source, gpu = chosen_bundle(bundle), open_gpu()
    click.echo(f"TensorRT {gpu.trt.__version__} on {gpu.model}", err=True)

    from export.engines import build_engines

    say = functools.partial(click.echo, err=True)
    for report in build_engines(source, precision=precision, force=force, progress=say):
        if as_json:
            print_json(
                {
                    "stage": report.key.stage,
                    "shape": report.key.shape,
                    "status": "built" if report.built else "fresh",
                    "precision": report.precision,
                    "error": report.error,
                    "seconds": round(report.seconds, 3),
                    "path": str(report.path),
                }
            )
        else:
            status = f"built in {report.seconds:.0f} s" if report.built else "fresh"
            click.echo(f"{report.key.label:<24} {report.precision}  {report.error:.2%} from ONNX Runtime  {status}")
