import os
import re
import resource
import runpy
import shutil
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from edge.bundle import MANIFEST_FILE, STARTER
from edge.gallery.store import Gallery
from tests.deploy.support import DEPLOY, rooted


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    """The installed commands under a temporary root. Calling one gives the command line that it becomes."""
    state, config, script = tmp_path / "var/lib/facelatch", tmp_path / "etc/facelatch/terminal.toml", tmp_path / "s.py"
    state.mkdir(parents=True), config.parent.mkdir(parents=True)
    config.write_text(f'gallery = "{state}/gallery"\nkey_file = "{state}/key"\n')
    script.write_text(rooted("as_service.py", tmp_path))
    became, limits = [], {}
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(os, "umask", lambda _: 0)
    monkeypatch.setattr(os, "execv", lambda _, command: became.append(command))
    monkeypatch.setattr(resource, "setrlimit", limits.__setitem__)

    def call(*command):
        runpy.run_path(str(script))["main"](*command)
        program, *arguments = became.pop()
        return [Path(program).name, *arguments]

    return SimpleNamespace(call=call, state=state, limits=limits)


def test_a_door_test_may_take_the_services_real_time_priority(terminal):
    assert terminal.call("/usr/local/bin/facelatch", "door", "test") == ["facelatch", "door", "test"]
    services = int(re.search(r"(?m)^LimitRTPRIO=(\d+)", (DEPLOY / "facelatch.service").read_text())[1])
    assert terminal.limits == {resource.RLIMIT_RTPRIO: (services, services)}


def test_engines_are_built_for_the_gallerys_bundle_though_a_newer_one_is_installed(terminal, bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__spec__=ModuleSpec("tensorrt", None)))
    assert terminal.call("/usr/local/bin/facelatch-export", "fetch") == ["facelatch-export", "fetch"]
    fetched = shutil.copytree(STARTER, terminal.state / ".local/share/facelatch/bundles/fetched")
    manifest = msgspec.structs.replace(bundle.manifest, feature_space="another")
    (fetched / MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))

    assert terminal.call("as_service.py", "--refresh-engines")[1:] == ["engines", "--bundle", str(fetched)]
    space = bundle.manifest.feature_space
    Gallery.open_or_create(terminal.state / "gallery", space, key_file=terminal.state / "key").close()
    assert terminal.call("as_service.py", "--refresh-engines")[1:] == ["engines", "--bundle", str(STARTER)]
