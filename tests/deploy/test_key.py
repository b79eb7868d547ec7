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
    folder.mkdir(exist_ok=True)
    (folder / "s.ctrl").unlink(missing_ok=True)
    server, control = (f"type=unixio,path={folder}/s{suffix}" for suffix in ("", ".ctrl"))
    command = ["swtpm", "socket", "--tpm2", "--tpmstate", f"dir={folder}", "--server", server, "--ctrl", control]
    with subprocess.Popen([*command, "--flags", "not-need-init,startup-clear"]) as process:
        try:
            while not (folder / "s.ctrl").exists() and process.poll() is None:
                time.sleep(0.05)
            yield os.environ | {"FACELATCH_TPM": f"swtpm:path={folder}/s"}
        finally:
            process.terminate()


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

    def boot_and_run(device, *arguments):
        shutil.rmtree(memory, ignore_errors=True)
        with software_tpm(root / device) as environment:
            return run("bash", script, *arguments, env=environment)

    result = boot_and_run("own", "seal", method)
    assert result.returncode == 0, result.stderr
    assert "cannot unseal" in boot_and_run("other", "load").stderr
    assert not any(plain in path.read_bytes() for path in root.rglob("*") if path.is_file())
    with pytest.raises(GalleryError, match="is missing"):
        Gallery.open(gallery.folder, key_file=key)

    assert boot_and_run("own", "load").returncode == 0
    with Gallery.open(gallery.folder, key_file=key) as gallery:
        gallery.erase(ada.id)
    assert boot_and_run("own", "unseal").returncode == 0
    assert not key.is_symlink() and key.read_bytes() == plain
    with Gallery.open(gallery.folder, key_file=key) as gallery:
        assert gallery.key_file.erasures() == {ada.id}
