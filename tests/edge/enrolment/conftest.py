import cv2
import pytest

from edge.enrolment import Enroller
from edge.gallery.store import Gallery
from edge.samples import portraits


class Shots:
    """Two real people, each in as many slightly different photos as a test needs."""

    def __init__(self):
        collins, hopper = portraits().values()
        self.pictures = {"collins": collins[:280, 85:365].copy(), "hopper": cv2.resize(hopper[:512], (280, 280))}

    def picture(self, who, take=0):
        return cv2.warpAffine(self.pictures[who], cv2.getRotationMatrix2D((140, 140), 3 * take, 1), (280, 280))

    def jpeg(self, who, take=0):
        return cv2.imencode(".jpg", self.picture(who, take))[1].tobytes()

    def save(self, path, who, take=0):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(self.jpeg(who, take))
        return path


@pytest.fixture(scope="session")
def shots():
    return Shots()


@pytest.fixture
def gallery(tmp_path, bundle):
    with Gallery.open_or_create(tmp_path / "gallery", bundle.manifest.feature_space) as opened:
        yield opened


@pytest.fixture
def enroller(gallery, analyzer):
    with Enroller(gallery, [analyzer], threads=2) as opened:
        yield opened
