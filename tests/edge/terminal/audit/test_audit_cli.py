import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest

from edge.gallery.records import Person
from edge.terminal.events import Event

FORMULA = '=HYPERLINK("x"), Zoë'


@pytest.fixture
def audit(facelatch, gallery, log):
    person = gallery.add_person(Person(name=FORMULA))
    log.append(Event(type="granted", door="front", reason="match", person_id=person.id, name=person.name))
    log.append(Event(type="fault", details={"message": "\x1b[2J[bold]\nforged line"}))
    return lambda *args, **kwargs: facelatch("audit", *args, "--gallery", gallery.folder, **kwargs)


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_list_filters_and_pages(audit):
    assert [record["seq"] for record in records(audit("list", "--json", "--person", FORMULA))] == [1, 2]
    assert [record["seq"] for record in records(audit("list", "--json", "-n", 1, "--below", 3))] == [2]
    assert records(audit("list", "--json", "--type", "granted", "--since", "2020-01-01T00:00Z"))[0]["name"] == FORMULA
    assert audit("list", "--before", "2020-01-01").stdout == ""
    assert audit("list", "--since", "yesterday").exit_code == 2


def test_list_keeps_text_out_of_the_terminals_control(audit):
    lines = audit("list").stdout.splitlines()
    assert len(lines) == 3
    assert lines[2].endswith(r"message=\x1b[2J[bold]\nforged line")


def test_csv_holds_no_formula_and_json_is_exact(audit, tmp_path):
    rows = list(csv.DictReader(io.StringIO(audit("export").stdout_bytes.decode("utf-8-sig"))))
    assert [(row["seq"], row["name"]) for row in rows] == [("1", f"'{FORMULA}"), ("2", f"'{FORMULA}"), ("3", "")]
    assert rows[0]["time"].endswith("Z")
    file = tmp_path / "log.jsonl"
    audit("export", "-o", file)
    assert json.loads(file.read_bytes().splitlines()[1])["name"] == FORMULA
    assert file.stat().st_mode & 0o077 == 0
    assert audit("export", "-o", file).exit_code == 2


def test_verify_with_a_head(audit, log, tmp_path):
    head = tmp_path / "head.json"
    audit("head", "-o", head)
    assert audit("verify").stdout.startswith("intact")
    assert records(audit("verify", "--head", head, "--json"))[0]["head_checked"]
    with closing(sqlite3.connect(log.path)) as sql:
        sql.executescript("DELETE FROM entries WHERE seq = 3; UPDATE entries SET door = 'back' WHERE seq = 2")
    assert [audit(command).exit_code for command in ("verify", "list", "export")] == [1, 1, 1]
    head.write_text("{}")
    assert "is not a head" in audit("verify", "--head", head).stderr


@pytest.mark.parametrize("damage", ["UPDATE entries SET door = 'back'", "DELETE FROM entries WHERE seq = 3", "bytes"])
def test_a_damaged_log_never_replaces_the_last_backup(audit, facelatch, gallery, log, tmp_path, damage):
    (phrase := tmp_path / "phrase").write_text("a long passphrase")
    options = "--gallery", gallery.folder, "--passphrase-file", phrase, "--overwrite"
    assert facelatch("gallery", "backup", tmp_path / "backup", *options).exit_code == 0
    good = (tmp_path / "backup").read_bytes()
    log.close()
    if damage == "bytes":
        log.path.write_bytes(log.path.read_bytes()[:5000])
    else:
        with closing(sqlite3.connect(log.path)) as sql:
            sql.executescript(damage)
    refused = facelatch("gallery", "backup", tmp_path / "backup", *options)
    assert (refused.exit_code, (tmp_path / "backup").read_bytes()) == (2, good)
    assert "audit log is damaged" in refused.stderr


def test_prune_asks_first(audit):
    assert audit("prune", "--keep-days", 0, input="n\n").exit_code == 1
    assert "removed: 0" in audit("prune", "--keep-days", 1, "--yes").stdout
    assert "removed: 3" in audit("prune", "--keep-days", 0, "--yes").stdout
    assert "removed by retention: 3" in audit("verify").stdout
