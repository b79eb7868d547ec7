import pytest

from edge.fleet import bus, collector, follower, host
from tests.edge.fleet.rig import NATS_SERVER, Fleet


@pytest.fixture
def new_fleet(tmp_path, monkeypatch):
    """Only the waits are shortened."""
    if NATS_SERVER is None:
        pytest.skip("needs nats-server: apt-get install nats-server")
    monkeypatch.setattr(bus, "RETRY_S", (0.05, 0.3))
    monkeypatch.setattr(follower, "REPORT_EVERY_S", 0.5)
    monkeypatch.setattr(follower, "REPORT_SOON_S", 0.15)
    monkeypatch.setattr(follower, "OUTBOX_POLL_S", 0.05)
    monkeypatch.setattr(follower, "READ_AGAIN_EVERY_S", 0.3)
    monkeypatch.setattr(collector, "POLL_S", 0.05)
    monkeypatch.setattr(host, "FLUSH_S", 0.05)
    return lambda **options: Fleet(tmp_path, **options)


@pytest.fixture
def fleet(new_fleet):
    with new_fleet() as fleet:
        yield fleet
