"""How long `facelatch gallery import --sync` takes, start-up included, against merely listing the gallery.

python lab/benchmarks/staff_list.py --people 800
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import openpyxl

from edge.bundle import Bundle
from edge.gallery.records import Person, Template
from edge.gallery.store import Gallery


def timed(case: str, folder: Path, *args: object, runs: int = 5) -> None:
    command = [sys.executable, "-c", "from edge.cli import main; main()", "gallery", *map(str, args)]
    command += ["--gallery", f"{folder}/gallery", "--key", f"{folder}/key"]
    wall, cpu = [], []
    for _ in range(runs):
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run(command, capture_output=True, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        wall.append(time.perf_counter() - started)
        cpu.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    print(f"{case:<28}{median(wall):6.2f} s, of CPU {median(cpu):6.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=800)
    count, manifest = parser.parse_args().people, Bundle().manifest
    header = ["Employee No", "Name", "Card Number", "Status"]
    rows = [[f"{number:06}", f"Person {number}", str(number + 1), "Active"] for number in range(count)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        gallery = Gallery.open_or_create(folder / "gallery", manifest.feature_space, key_file=folder / "key")
        with gallery, gallery.transaction():
            for external_id, person, card, _ in rows:
                face = Template(data=os.urandom(6272), shape=(6272,), scale=0.1)
                gallery.add_person(Person(name=person, external_id=external_id, card=card), [face])
        book = openpyxl.Workbook()
        for row in [header, *rows]:
            book.active.append(row)
        book.save(folder / "same.xlsx")
        for file, listed in (("same.csv", rows), ("fewer.csv", rows[count // 20 :])):
            with (folder / file).open("w", newline="") as opened:
                csv.writer(opened).writerows([header, *listed])
        timed("list", folder, "list")
        timed("nothing new, CSV", folder, "import", folder / "same.csv", "--sync")
        timed("nothing new, workbook", folder, "import", folder / "same.xlsx", "--sync")
        timed("a twentieth have left", folder, "import", folder / "fewer.csv", "--sync", runs=1)


if __name__ == "__main__":
    main()
