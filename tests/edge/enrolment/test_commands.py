import csv
import json
import os
import shutil
import unicodedata
from dataclasses import replace

import cv2
import msgspec
import numpy as np
import pytest

from edge.bundle import MASK_FILE, write_bundle
from edge.bundle.masks import MaskDictionary
from edge.gallery.index.sketches import sketch_space
from edge.gallery.store import Gallery


@pytest.fixture
def run(facelatch, tmp_path):
    return lambda *args: facelatch("gallery", *args, "--gallery", tmp_path / "g")


@pytest.fixture
def staff(tmp_path, shots):
    root = tmp_path / "staff"
    shots.save(root / unicodedata.normalize("NFD", "José Ñúñez") / "1.jpg", "collins")
    shots.save(root / "José Ñúñez" / "more" / "no suffix", "collins", 1)
    shots.save(root / "[red]=SUM(1)" / "1.png", "hopper")
    for junk in (".DS_Store", "__MACOSX/x/._1.jpg", "list.txt", "José Ñúñez/Thumbs.db", "José Ñúñez/._1.jpg"):
        (root / junk).parent.mkdir(parents=True, exist_ok=True)
        (root / junk).write_bytes(b"junk")
    return root


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_import_and_import_again(run, staff):
    first = run("import", staff)
    assert first.exit_code == 0
    assert "added [red]=SUM(1): 1 photo" in first.stdout
    assert "back end: cpu" in first.stderr
    again = run("import", staff, "--json")
    assert again.exit_code == 0
    assert [(line["status"], len(line["photos"])) for line in lines(again)] == [("unchanged", 2), ("unchanged", 1)]
    assert {line["name"] for line in lines(run("list", "--json"))} == {"José Ñúñez", "[red]=SUM(1)"}


def test_refusals_are_named_and_the_rest_go_in(run, staff, shots, tmp_path):
    (staff / "José Ñúñez" / "empty.jpg").touch()
    (staff / "No photo").mkdir()
    shots.save(staff / "loose.jpg", "hopper")
    shots.save(staff / os.fsdecode(b"\x1b[2J\xe9") / "1.jpg", "hopper")
    result = run("import", staff, "--report", tmp_path / "report.csv")
    assert result.exit_code == 1
    assert "empty.jpg: it is empty" in result.stdout
    assert r"refused \x1b[2J\udce9" in result.stdout
    with (tmp_path / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        reasons = sorted(row["reason"] for row in csv.DictReader(file))
    assert reasons == ["", "", "", "invalid", "invalid", "no_photo", "unreadable"]
    assert len(lines(run("list", "--json"))) == 2


def test_a_dry_run_creates_nothing(run, staff, tmp_path, private_home):
    result = run("import", staff, "--dry-run", "--keep-crops")
    assert (result.exit_code, result.stdout.count("would add")) == (0, 2)
    assert not (tmp_path / "g").exists()
    assert not list(private_home.iterdir())


def test_an_empty_folder_is_an_error_and_makes_no_gallery(run, tmp_path):
    result = run("import", tmp_path)
    assert (result.exit_code, "holds nobody" in result.stderr, (tmp_path / "g").exists()) == (2, True, False)


def test_a_flat_folder(run, shots, tmp_path):
    shots.save(tmp_path / "flat" / "김민준.jpg", "collins")
    assert lines(run("import", tmp_path / "flat", "--flat", "--json"))[0]["name"] == "김민준"


def test_a_csv_changes_details_only_when_asked(run, shots, tmp_path):
    shots.save(tmp_path / "a.jpg", "collins")
    shots.save(tmp_path / "b.jpg", "hopper")
    table = "ID;Name;Photo;Card;Valid until;Desk\n007;A/B;a.jpg;{};01/02/2030;1\n8;O'Brien;b.jpg;;;2\n"
    command = ("import", tmp_path / "hr.csv", "--date-order", "dmy", "--time-zone", "Asia/Seoul")
    (tmp_path / "hr.csv").write_text(table.format("1/2"), "utf-8-sig")
    assert "ignoring the columns 'Desk'" in run(*command).stderr
    (tmp_path / "hr.csv").write_text(table.format("1/3"), "utf-8-sig")
    assert "another card, which stays" in run(*command).stdout
    assert [line["status"] for line in lines(run(*command, "--update", "--json"))] == ["updated", "unchanged"]
    with Gallery.open(tmp_path / "g") as gallery:
        person = gallery.person_by_card("1/3")
    assert (person.name, person.external_id) == ("A/B", "007")
    assert person.valid_until.isoformat() == "2030-02-01T15:00:00+00:00"


def test_add_by_name_by_id_and_a_namesake(run, shots, tmp_path):
    first, second = (shots.save(tmp_path / f"{take}.jpg", "collins", take) for take in (0, 1))
    other = shots.save(tmp_path / "other.jpg", "hopper")
    [smith] = lines(run("add", "John Smith", first, "--card", "7", "--json"))
    refused = run("add", "John Smith", other)
    assert (refused.exit_code, "namesake" in refused.stdout) == (1, True)
    assert run("add", "John Smith", other, "--new").exit_code == 0
    assert "updated John Smith: 1 photo" in run("add", smith["id"], second).stdout
    run("remove", smith["id"], "--yes")
    assert run("add", "Jon Smith", first).exit_code == 0


def test_a_mistake_in_add_makes_no_gallery(run, shots, tmp_path):
    photo = shots.save(tmp_path / "a.jpg", "collins")
    for args in (("Ann",), ("", photo), ("Ann", photo, "--card", "x"), ("Ann", photo, "--valid-until", "soon")):
        assert run("add", *args).exit_code == 2
    assert not (tmp_path / "g").exists()


def test_add_from_a_video(run, shots, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 4, (280, 280))
    for take in range(4):
        writer.write(shots.picture("collins", take))
    writer.release()
    assert "added Collins" in run("add", "Collins", tmp_path / "clip.avi").stdout
    assert "unchanged Collins" in run("add", "Collins", "--video", tmp_path / "clip.avi").stdout


@pytest.fixture
def other_bundle(bundle, tmp_path):
    """The starter's networks under another feature space."""
    space = "ab" * 32
    shutil.copytree(bundle.folder, tmp_path / "bundle")
    masks = MaskDictionary.from_bytes(bundle.read(MASK_FILE))
    manifest = msgspec.structs.replace(bundle.manifest, feature_space=space)
    return write_bundle(tmp_path / "bundle", manifest, {MASK_FILE: replace(masks, trunk_hash=space).to_bytes()}).folder


def test_re_embed_moves_the_gallery_from_its_crops(run, staff, other_bundle, tmp_path):
    def stored():
        with Gallery.open(tmp_path / "g") as gallery:
            return [template for person in gallery.people() for template in gallery.templates_of(person.id)]

    run("import", staff)
    before = stored()
    assert "re-embed" in run("import", staff, "--bundle", other_bundle).stderr
    assert "re-embedded: 3" in run("re-embed", "--bundle", other_bundle).stdout
    for old, new in zip(before, stored(), strict=True):
        assert (old.crop, old.source_digest) == (new.crop, new.source_digest)
        assert old.id != new.id
        assert np.corrcoef(old.map, new.map)[0, 1] > 0.999
    assert run("import", staff, "--bundle", other_bundle).stdout.count("unchanged") == 2
    assert run("import", staff).exit_code == 2


def test_re_embed_to_a_bundle_for_fewer_people_needs_confirming(run, staff, other_bundle, monkeypatch):
    run("import", staff)
    monkeypatch.setattr("edge.gallery.thresholds.Thresholds.largest_gallery", lambda *_: 1)
    assert "nothing was changed" in run("re-embed", "--bundle", other_bundle).stderr
    assert run("re-embed", "--bundle", other_bundle, "--allow-large").exit_code == 0


def test_re_embed_without_crops_changes_nothing_unless_told(run, staff, other_bundle):
    run("import", staff)
    run("keep-crops", "off", "--yes")
    refused = run("re-embed", "--bundle", other_bundle)
    assert (refused.exit_code, "José Ñúñez" in refused.stderr) == (2, True)
    assert run("import", staff).exit_code == 0
    assert run("re-embed", "--bundle", other_bundle, "--drop-uncropped", "-y").stdout.count("needs new photos") == 2
    assert run("import", staff, "--bundle", other_bundle).stdout.count("updated") == 2


def test_an_import_leaves_the_index_ready(facelatch, staff, bundle, tmp_path):
    facelatch("gallery", "import", staff, "--gallery", tmp_path / "ready")
    with Gallery.open(tmp_path / "ready") as gallery:
        sketches = [entry.sketch for change in gallery.changes(0, sketch_space(bundle)) for entry in change.templates]
    assert len(sketches) == 3 and all(sketches)
