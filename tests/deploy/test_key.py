"""Sealing, against a software TPM on a socket of its own."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

from edge.errors import GalleryError
from edge.gallery.records import Person
from edge.gallery.store import Gallery
from tests.deploy.support import need, rooted, run

pytestmark = pytest.mark.slow


@contextmanager
def software_tpm(folder):
    folder.mkdir()
    server, control = (f"type=unixio,path={folder}/s{suffix}" for suffix in ("", ".ctrl"))
    command = ["swtpm", "socket", "--tpm2", "--tpmstate", f"dir={folder}", "--server", server, "--ctrl", control]
    with subprocess.Popen([*command, "--flags", "not-need-init,startup-clear"]) as process:
        try:
            while not (folder / "s.ctrl").exists() and process.poll() is None:
                time.sleep(0.05)
            yield os.environ | {"FACELATCH_TPM": f"swtpm:path={folder}/s"}
        finally:
            process.kill()


@pytest.mark.parametrize(("method", "program"), [("systemd", "systemd-creds"), ("clevis", "clevis-encrypt-tpm2")])
def test_a_sealed_key_opens_only_on_its_own_device(tmp_path_factory, method, program):
    need("swtpm", program)
    if os.geteuid():
        pytest.skip("needs root")
    root = tmp_path_factory.mktemp("r")
    (root / "etc/facelatch").mkdir(parents=True)
    script, memory, state = root / "facelatch-key", root / "run/facelatch-key", root / "var/lib/facelatch"
    script.write_text(rooted("facelatch-key", root))
    key = state / "keys/gallery.key"
    with Gallery.open_or_create(state / "gallery", "space", key_file=key) as gallery:
        ada = gallery.add_person(Person(name="Ada"))
    plain = key.read_bytes()

    with software_tpm(root / "own") as own, software_tpm(root / "other") as other:
        result = run("bash", script, "seal", method, env=own)
        assert result.returncode == 0, result.stderr
        shutil.rmtree(memory)  # a reboot
        assert not any(plain in path.read_bytes() for path in root.rglob("*") if path.is_file())
        assert "cannot unseal" in run("bash", script, "load", env=other).stderr
        with pytest.raises(GalleryError, match="is missing"):
            Gallery.open(gallery.folder, key_file=key)

        assert run("bash", script, "load", env=own).returncode == 0
        with Gallery.open(gallery.folder, key_file=key) as gallery:
            gallery.erase(ada.id)
        shutil.rmtree(memory)
        assert run("bash", script, "unseal", env=own).returncode == 0
    assert not key.is_symlink() and key.read_bytes() == plain
    with Gallery.open(gallery.folder, key_file=key) as gallery:
        assert gallery.key_file.erasures() == {ada.id}
