"""How fast `facelatch gallery import` is, start-up included, and what it refuses.

python lab/benchmarks/enrol.py DATA/people --photos 1000 --cores 2
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from PIL import Image

from edge.enrolment import read_folders


def copy_photos(source: Path, target: Path, count: int, each: int, megapixels: float | None) -> None:
    chosen = [(person.name, photo) for person in read_folders(source) for photo in person.photos[:each]]
    for number, (name, photo) in enumerate(chosen[:count]):
        path = Path(photo.source)
        (target / name).mkdir(parents=True, exist_ok=True)
        if megapixels is None:
            (target / name / f"{number}{path.suffix}").symlink_to(path.absolute())
            continue
        with Image.open(path) as image:
            scale = (megapixels * 1e6 / image.width / image.height) ** 0.5
            large = image.convert("RGB").resize((round(image.width * scale), round(image.height * scale)))
        large.save(target / name / f"{number}.jpg", quality=92)


def timed_import(case: str, folder: Path) -> None:
    command = [sys.executable, "-c", "from edge.cli import main; main()", "gallery", "import", f"{folder}/photos"]
    command += ["--gallery", f"{folder}/gallery", "--key", f"{folder}/key", "--backend", "cpu", "--json"]
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode > 1 or not result.stdout:
        sys.exit(result.stderr)
    people = [json.loads(line) for line in result.stdout.splitlines()]
    photos = [photo["reason"] or photo["status"] for person in people for photo in person["photos"]]
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    figures = {
        "case": case,
        "cores": len(os.sched_getaffinity(0)),
        "photos_per_s": round(len(photos) / seconds, 1),
        "cpu_ms_per_photo": round(1000 * cpu_seconds / len(photos), 1),
        "people": Counter(person["status"] for person in people),
        "photos": Counter(photos),
    }
    print(json.dumps(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a folder for each person")
    parser.add_argument("--photos", type=int, default=1000)
    parser.add_argument("--each", type=int, default=1, help="the most photos of one person")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--megapixels", type=float, help="enlarge the photos first, to stand for a phone's")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    with tempfile.TemporaryDirectory() as folder:
        copy_photos(options.source, Path(folder, "photos"), options.photos, options.each, options.megapixels)
        timed_import("import", Path(folder))
        timed_import("again", Path(folder))


if __name__ == "__main__":
    main()
