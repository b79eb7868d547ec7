"""Reads FairFace's adults from the Parquet file in which Hugging Face publishes it."""

from collections import defaultdict
from pathlib import Path

import pyarrow
from pyarrow import parquet

from export.errors import ExportError

_FIRST_ADULT_AGE = 3  # the codes below it are for people under twenty


def photos_by_group(path: Path) -> dict[str, list[bytes]]:
    """Picture files, a list for each origin and sex, named by the table's codes."""
    groups = defaultdict(list)
    try:
        for row in parquet.read_table(path, columns=["image", "age", "gender", "race"]).to_pylist():
            if row["age"] >= _FIRST_ADULT_AGE:
                groups[row["race"], row["gender"]].append(row["image"]["bytes"])
    except (pyarrow.ArrowException, KeyError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise ExportError(f"{path} is not FairFace's table of image, age, gender and race: {reason}") from error
    return {f"origin {race}, sex {gender}": groups[race, gender] for race, gender in sorted(groups)}
