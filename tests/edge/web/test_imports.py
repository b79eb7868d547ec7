import pytest

from edge.web import imports, workspace
from tests.edge.web.support import AWKWARD_NAMES, EILEEN, GRACE, eventually, jpeg


class Upload:
    def __init__(self, web, files):
        self.client = web.admin
        self.path = f"/api/imports/{self.client.post('/api/imports').json()['id']}"
        for name, content in files.items():
            self.put(name, content).raise_for_status()

    def put(self, name, content=b"x"):
        return self.client.put(f"{self.path}/files", params={"path": name}, content=content)

    def run(self, **options):
        self.client.post(f"{self.path}/run", json=options).raise_for_status()
        eventually(lambda: self.client.get(self.path).json()["stage"] != "running")
        self.progress = self.client.get(self.path).json()
        return self.client.get(f"{self.path}/outcomes").json()


def test_a_dry_run_then_the_real_one(web, private_home):
    upload = Upload(web, {f"{EILEEN}/a.jpg": jpeg(EILEEN), f"{GRACE}/a.jpg": jpeg(GRACE, "mask")})
    tried = upload.run(dry_run=True)
    assert [(one["source"], one["reason"]) for one in tried] == [(EILEEN, None), (GRACE, "occluded")]
    assert (upload.progress["stage"], web.services.gallery.count()) == ("tried", 0)
    upload.put(f"{GRACE}/a.jpg", jpeg(GRACE))
    upload.run(dry_run=False)
    assert (upload.progress["people"], upload.progress["files"], web.services.gallery.count()) == ({"added": 2}, 2, 2)
    assert web.events(reason="person_added")[0]["details"]["actor"].startswith("token:")
    assert not list(private_home.rglob("*.jpg"))
    assert upload.put("late.jpg").status_code == 409


def test_a_roster_as_a_spreadsheet_saves_it(web):
    roster = f"Who;Badge;Photo;Desk\r\nZoë;1/2;Photos\\E.JPG;4\r\n{AWKWARD_NAMES[1]};;photos/g.jpg;5\r\n"
    files = {"staff.csv": roster.encode("cp1252"), "photos/e.jpg": jpeg(EILEEN), "photos/g.jpg": jpeg(GRACE)}
    upload = Upload(web, files)
    upload.run(dry_run=True, roster="staff.csv")
    assert upload.progress["error"].startswith("staff.csv is not")
    assert "--" not in upload.progress["error"]
    outcomes = upload.run(dry_run=False, roster="staff.csv", encoding="cp1252", columns={"Who": "name"})
    assert [(one["name"], one["status"]) for one in outcomes] == [("Zoë", "added"), (AWKWARD_NAMES[1], "added")]
    assert upload.progress["ignored_columns"] == ["Desk"]
    assert "\"'=HYPERLINK" in web.admin.get(f"{upload.path}/report").text


def test_an_upload_cannot_name_the_servers_files(web, tmp_path):
    (photo := tmp_path / "private.jpg").write_bytes(jpeg(EILEEN))
    climb = "../" * 10 + str(photo)[1:]
    cells = [
        photo,
        tmp_path,
        climb,
        climb.replace("/", "\\"),
        f"none.jpg;{photo}",
        f"/{photo}",
        tmp_path / "absent.jpg",
    ]
    roster = "name,photo\n" + "".join(f'Row {at},"{cell}"\n' for at, cell in enumerate(cells))
    upload = Upload(web, {"staff.csv": roster.encode()})
    outcomes = upload.run(dry_run=True, roster="staff.csv")
    assert [one["reason"] for one in outcomes] == ["unreadable"] * len(cells)
    assert all("in or below the CSV" in one["detail"] for one in outcomes)  # the same, whether it exists or not
    for name in (str(tmp_path / "new.jpg"), "../new.jpg", "..\\new.jpg", ".", "a\0b", "x" * 300, "a/" * 20):
        assert upload.put(name).status_code == 422
        assert web.admin.post(f"{upload.path}/run", json={"dry_run": True, "roster": name}).status_code == 422
    assert upload.put("staff.csv/inside.jpg").status_code == 409


def test_uploads_are_bounded_and_swept_away(web, private_home, monkeypatch):
    upload = Upload(web, {"a.jpg": b"x"})
    assert [web.admin.post("/api/imports").status_code for _ in range(imports.MAX_IMPORTS)][-2:] == [201, 429]
    monkeypatch.setattr(workspace, "KEEP_FREE_BYTES", 1 << 60)
    assert upload.put("b.jpg").status_code == 413
    (left := next(private_home.rglob("facelatch/web")) / "from a killed server").mkdir()
    workspace.Workspace().close()
    assert not left.exists() and list(private_home.rglob("a.jpg"))
    monkeypatch.setattr(imports, "IDLE_S", -1)
    web.services.imports.drop_idle()
    assert web.admin.get(upload.path).status_code == 404
    assert not list(private_home.rglob("a.jpg"))


def test_a_file_that_is_cut_off_is_not_kept(web, private_home):
    one = web.services.imports.create()
    with pytest.raises(ConnectionError), one.receiving("a.jpg", 10) as file:
        file.write(b"half")
        raise ConnectionError
    assert (one.files, list(private_home.rglob("a.jpg"))) == (0, [])
