"""`facelatch bench`."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from edge.cli.options import (
    EXISTING_FOLDER,
    announce_backend,
    backend_option,
    bundle_option,
    json_option,
    precision_option,
    print_json,
    print_table,
)
from edge.progress import track
from facelatch_lab.bench.cases import CASES

STAGES = ("detector", "occlusion", "trunk", "search", "other")


@click.command()
@click.option(
    "--case",
    "names",
    type=click.Choice([case.name for case in CASES]),
    multiple=True,
    metavar="NAME",
    help="Run only this case, such as frame; may repeat.",
)
@click.option(
    "--large", is_flag=True, help="Add the cases with 100,000 enrolled, which take a minute and 800 MB of disk."
)
@click.option(
    "--models", type=EXISTING_FOLDER, envvar="FACELATCH_PEER_MODELS", help="The folder of the peers' networks."
)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True, help="For us and for each peer.")
@click.option(
    "--seconds", type=click.FloatRange(0), default=1.5, show_default=True, help="For each rival in each case."
)
@bundle_option
@backend_option
@precision_option
@json_option
def bench(names: tuple[str, ...], large: bool, as_json: bool, **settings: Any) -> None:
    """Time frame to decision, beside peers in the same run."""
    from facelatch_lab.bench.suite import Settings, Suite

    cases = [case for case in CASES if (case.name in names if names else large or case.enrolled < 100_000)]
    with tempfile.TemporaryDirectory() as folder, ExitStack() as resources:
        suite = Suite(Path(folder), Settings(**settings), resources, lambda text: click.echo(text, err=True))
        announce_backend(suite.recognizer.backend.description)
        if as_json:
            for result in suite.run(cases):
                print_json(result)
            return
        results = [result for _, result in zip(track(cases, "Timing"), suite.run(cases), strict=True)]
    headings = ["case", "median", "p99", *STAGES, "peak MB", "peers (faces found, if not ours)"]
    print_table(headings, map(_row, results), "Milliseconds")


def _row(result: dict[str, Any]) -> list[str]:
    stages, ours = result.get("stages_ms", {}), result["ours_ms"]
    peers = [
        f"{name.split()[0]} {peer['median_ms']:.1f} = {peer['median_ms'] / ours:.1f}x"
        + (f" ({peer['faces']:.1f})" if peer["faces"] != result["faces"] else "")
        for name, peer in result.get("peers", {}).items()
    ]
    times = (ours, result["p99_ms"], *map(stages.get, STAGES))
    memory = f"{result['memory_mb']:.0f}" if result.get("memory_mb") else ""
    return [result["case"], *("" if ms is None else f"{ms:.2f}" for ms in times), memory, ", ".join(peers)]
