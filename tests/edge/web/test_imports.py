from edge.gallery.records import Person
from edge.gallery.thresholds import Thresholds
from edge.web import imports, workspace
from tests.edge.web.support import AWKWARD_NAMES, EILEEN, GRACE, eventually, jpeg


def stored_files(home):
    return [path for path in home.rglob("facelatch/web/*/*/*") if path.is_file()]


class Upload:
    def __init__(self, web, files):
        self.client = web.admin
        self.path = f"/api/imports/{self.client.post('/api/imports').json()['id']}"
        for name, content in files.items():
            self.put(name, content).raise_for_status()

    def put(self, name, content=b"x"):
        return self.client.put(f"{self.path}/files", params={"path": name}, content=content)

    def run(self, query=None, **options):
        self.client.post(f"{self.path}/run", params=query, json=options).raise_for_status()
        eventually(lambda: self.client.get(self.path).json()["stage"] != "running")
        self.progress = self.client.get(self.path).json()
        return self.client.get(f"{self.path}/outcomes").json()


def test_a_dry_run_then_the_real_one(web, private_home):
    upload = Upload(web, {f"{EILEEN}/a.jpg": jpeg(EILEEN), f"{GRACE}/a.jpg": jpeg(GRACE, "mask")})
    tried = upload.run(dry_run=True)
    assert [(one["source"], one["reason"]) for one in tried] == [(EILEEN, None), (GRACE, "occluded")]
    assert (upload.progress["stage"], web.services.gallery.count()) == ("tried", 0)
    real_run = {"url": f"{upload.path}/run", "json": {"dry_run": False}}
    assert web.admin.post(f"{upload.path}/run", json={"dry_run": False, "update": True}).status_code == 409
    upload.put(f"{GRACE}/a.jpg", jpeg(GRACE))
    assert web.admin.post(**real_run).status_code == 409
    upload.run(dry_run=True)
    upload.run(dry_run=False)
    assert (upload.progress["people"], upload.progress["files"], web.services.gallery.count()) == ({"added": 2}, 2, 2)
    assert web.events(reason="person_added")[0]["details"]["actor"].startswith("token:")
    assert stored_files(private_home) == []
    assert upload.put("late.jpg").status_code == 409


def test_a_roster_as_a_spreadsheet_saves_it(web):
    roster = f"Who;Badge;Photo;Desk\r\nZoë;1/2;Photos\\E.JPG;4\r\n{AWKWARD_NAMES[1]};;photos/g.jpg;5\r\n"
    files = {"staff.csv": roster.encode("cp1252"), "photos/e.jpg": jpeg(EILEEN), "photos/g.jpg": jpeg(GRACE)}
    upload = Upload(web, files)
    upload.run(dry_run=True, roster="staff.csv")
    assert upload.progress["error"].startswith("staff.csv is not")
    assert "--" not in upload.progress["error"]
    for dry_run in (True, False):
        outcomes = upload.run(dry_run=dry_run, roster="staff.csv", encoding="cp1252", columns={"Who": "name"})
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
    assert all(one["detail"].startswith("there is no ") for one in outcomes)  # whether it exists or not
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
    assert not left.exists() and stored_files(private_home)
    monkeypatch.setattr(imports, "IDLE_S", -1)
    web.services.imports.tidy()
    assert web.admin.get(upload.path).status_code == 404
    assert stored_files(private_home) == []


def test_what_waits_is_encrypted_and_an_erasure_reaches_it(web, private_home, facelatch):
    files = {"staff.csv": f"name,photo\n{EILEEN},{EILEEN}.jpg".encode(), f"{EILEEN}.jpg": jpeg(EILEEN)}
    untried, tried, done = (Upload(web, files) for _ in range(3))
    assert len(stored_files(private_home)) == 6
    for path in stored_files(private_home):
        assert not any(plain in bytes(path) + path.read_bytes() for plain in (b"Collins", b"JFIF"))
    tried.run(dry_run=True, roster="staff.csv")
    (outcome,) = done.run(dry_run=False, roster="staff.csv")
    assert (
        facelatch("gallery", "remove", outcome["id"], "--yes", "--gallery", web.services.gallery.folder).exit_code == 0
    )
    for upload in (untried, tried, done):
        assert web.admin.get(f"{upload.path}/outcomes").json() == []
        assert web.admin.post(f"{upload.path}/run", json={"dry_run": True}).status_code == 409
    assert "somebody was erased" in web.admin.get(tried.path).json()["error"]
    assert stored_files(private_home) == []


def test_a_list_is_followed_once_it_is_confirmed_and_its_columns_are_remembered(web):
    with web.services.gallery.transaction():
        for number in range(3):
            web.services.gallery.add_person(Person(name=f"Nurse {number}", external_id=str(number)))
    files = {"staff.csv": b"id,name,Gone by\n0,Nurse 0,\n1,Nurse 1,2099-01-01"}
    upload, options = Upload(web, files), {"roster": "staff.csv", "sync": True}
    upload.run(dry_run=True, **options)
    assert upload.progress["unknown_columns"] == ["Gone by"]
    options["columns"] = {"Gone by": "valid_until"}
    upload.run(dry_run=True, **options)
    assert web.admin.post(f"{upload.path}/run", json={"dry_run": False, **options}).json()["needs_confirming"]
    assert not any(person.suspended for person in web.services.gallery.people())
    upload.run({"confirm": True}, dry_run=False, **options)
    assert [person.suspended for person in web.services.gallery.people()] == [False, False, True]
    again = Upload(web, files)
    again.run(dry_run=True, roster="staff.csv", sync=True)
    assert (again.progress["stage"], again.progress["changed"]) == ("tried", 0)


def test_the_person_who_would_lock_others_out_needs_confirming(web, monkeypatch):
    web.enrol(EILEEN)
    monkeypatch.setattr(Thresholds, "largest_gallery", lambda *_, **__: 1)
    request = {"data": {"name": GRACE}, "files": {"photos": jpeg(GRACE)}}
    refused = web.admin.post("/api/people", **request).json()
    assert refused["needs_confirming"] and "ask everybody for a card" in refused["detail"]
    assert web.services.gallery.count() == 1
    assert web.admin.post("/api/people", params={"confirm": True}, **request).status_code == 201
