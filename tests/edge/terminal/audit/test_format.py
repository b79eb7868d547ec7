"""The files in format1/ were written by release 0.2.0. Never write them again."""

import shutil
from pathlib import Path

import msgspec

from edge.gallery.store import Gallery
from edge.terminal.audit import AuditLog, LogHead
from edge.terminal.events import Event


def test_a_log_of_format_1_opens_whole_and_goes_on(tmp_path):
    stored = shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "gallery")
    key = (stored / "key.json").rename(tmp_path / "key.json")
    key.chmod(0o600)
    head = msgspec.json.decode((stored / "head.json").read_bytes(), type=LogHead)
    with Gallery.open(stored, key_file=key) as gallery, AuditLog(gallery, reserve_bytes=0) as log:
        entries = list(log.entries())[: head.seq - 1]
        assert [(entry.seq, entry.event.reason, entry.event.name, entry.erased) for entry in entries] == [
            (2, "person_added", "Ada Lovelace", False),
            (3, "person_added", None, True),
            (4, "match", "Ada Lovelace", False),
            (5, "match", None, True),
            (6, "unknown", None, False),
            (7, "person_erased", None, True),
            (8, "audit_pruned", None, False),
        ]
        assert entries[2].event.details == {"score": 0.7, "threshold": 0.5, "attempt": 2}
        log.append(Event(type="opened"))
        verdict = log.verify(head)
        assert (verdict.ok, verdict.head_checked, verdict.pruned) == (True, True, 1)
