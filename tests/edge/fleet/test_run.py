"""A face enrolled once at the host opens a door that only runs `facelatch run`."""

import json

import pytest

from edge.fleet import overview
from edge.gallery.records import Template
from edge.samples import portraits
from edge.terminal import loop
from tests.edge.fleet import rig
from tests.edge.terminal.loop.doorway import EILEEN, ScriptedCamera, nobody, scene, until

pytestmark = pytest.mark.fleet


def test_a_running_door_follows_the_host(new_fleet, analyzer, facelatch, monkeypatch, tmp_path):
    photo = portraits()[EILEEN]
    (face,) = analyzer.describe(photo, analyzer.find_in_photo(photo)[:1])
    with new_fleet(space=analyzer.bundle.manifest.feature_space) as fleet:
        eileen, door = fleet.enrol(EILEEN, Template.from_map(face.map)), fleet.door("front")
        fleet.host.start()

        def script():
            yield from until(lambda: door.obstacle(eileen) is None)
            yield from until(lambda: door.events(types=("granted",)), scene(EILEEN))
            fleet.amend(eileen, suspended=True)
            yield from nobody(0.6)
            yield from until(lambda: door.gallery.person(eileen.id).suspended)
            yield from until(lambda: fleet.host.events(door="front", reason="suspended"), scene(EILEEN))

        monkeypatch.setattr(loop, "open_camera", lambda _: ScriptedCamera(script(), live=True))
        config = tmp_path / "terminal.toml"
        config.write_text('gallery = "front"\nkey_file = "front.key"\nthreads = 1\n[visit]\nleave_s = 0.5\n')
        with config.open("a") as file:
            file.write("[metrics]\nenabled = false\n")
        result = facelatch("run", "--config", config, "--json")
        events = map(json.loads, result.stdout.splitlines())
        assert [event["reason"] for event in events if event["type"] in ("granted", "denied")] == ["match", "suspended"]
        assert [event.name for event in fleet.host.events(door="front", types=("granted",))] == [EILEEN]
        rig.until(lambda: overview.doors(fleet.registry)[0].bundle == analyzer.bundle.manifest.name)
