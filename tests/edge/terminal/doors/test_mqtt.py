"""Against a real Mosquitto on loopback, with TLS and a password."""

import getpass
import json
import shutil
import signal
import socket
import subprocess
import time

import pytest

from edge.terminal.doors import Grant, home_assistant
from edge.terminal.events import Event
from tests.edge.terminal.doors.support import until

paho = pytest.importorskip("paho.mqtt.client", reason="needs the `doors` extra")
MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")
pytestmark = pytest.mark.skipif(not MOSQUITTO, reason="needs Mosquitto: apt-get install mosquitto")
TOPIC, PASSWORD = "facelatch/lobby", "correct horse"


class Broker:
    def __init__(self, folder, certificate):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._folder, self._certificate, self._watchers = folder, certificate, []
        subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "users", "door", PASSWORD], check=True)
        (folder / "password").write_text(PASSWORD + "\n")
        (folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\npassword_file {folder}/users\n"
            f"persistence true\npersistence_location {folder}/\nlog_dest none\n"
            f"listener {self.port} 127.0.0.1\ncertfile {certificate.cert}\nkeyfile {certificate.key}\n"
        )
        self.settings = {"host": "127.0.0.1", "port": self.port, "ca_file": str(certificate.cert)}
        self.settings |= {"username": "door", "password_file": str(folder / "password")}
        self.start()

    def start(self):
        self.process = subprocess.Popen([MOSQUITTO, "-c", self._folder / "mosquitto.conf"])
        until(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.terminate()
        self.process.wait(10)
        while self._watchers:
            self._watchers.pop().disconnect()

    def watch(self, session=""):
        """A client that hears everything. One with a session name is kept messages while it is away."""
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id=session, clean_session=not session)
        client.heard, subscribed = [], []
        client.on_message = lambda _client, _data, message: client.heard.append(message)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.payloads = lambda topic: [message.payload for message in client.heard if message.topic == topic]
        client.json = lambda name: [json.loads(payload) for payload in client.payloads(f"{TOPIC}/{name}")]
        client.tls_set(str(self._certificate.cert))
        client.username_pw_set("door", PASSWORD)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        self._watchers.append(client)
        until(lambda: subscribed)
        return client


@pytest.fixture
def broker(tmp_path, certificate):
    broker = Broker(tmp_path, certificate)
    yield broker
    broker.stop()


def online(watcher):
    return until(lambda: watcher.payloads(f"{TOPIC}/availability")[-1:] == [b"online"])


def test_state_and_discovery_are_retained_and_events_are_not(broker, open_doors, chip):
    watcher = broker.watch()
    doors = open_doors(mqtt=broker.settings, relay={"chip": chip.path, "line": 7})
    online(watcher)
    doors.grant(Grant())
    doors.publish(Event(type="granted", door="lobby", name="Ada"))
    (event,) = until(lambda: watcher.json("event"))
    assert (event["event_type"], event["name"]) == ("granted", "Ada") and event["expires"] > event["time"]
    until(lambda: watcher.json("state")[-1]["unlocked"])

    configs = {m.topic: json.loads(m.payload) for m in watcher.heard if m.topic.endswith("/config") and m.payload}
    entity = configs["homeassistant/event/facelatch_lobby/event/config"]
    assert "granted" in entity["event_types"] and entity["state_topic"] == f"{TOPIC}/event"
    assert len({config["unique_id"] for config in configs.values()}) == len(configs) == 4
    assert not any("command_topic" in config for config in configs.values())
    watcher.publish("homeassistant/status", "online")
    until(lambda: len(watcher.payloads("homeassistant/event/facelatch_lobby/event/config")) == 2)

    doors.close()
    until(lambda: watcher.payloads(f"{TOPIC}/availability")[-1] == b"offline")
    late = broker.watch()
    until(lambda: len(late.heard) >= len(configs) + 2)
    assert {message.topic for message in late.heard} == {*configs, f"{TOPIC}/state", f"{TOPIC}/availability"}
    assert late.payloads(f"{TOPIC}/availability") == [b"offline"] and not late.json("state")[0]["unlocked"]


def test_commands_are_off_by_default(broker, open_doors, seen):
    watcher = broker.watch()
    doors = open_doors(mqtt=broker.settings)
    online(watcher)
    watcher.publish(f"{TOPIC}/command", "UNLOCK")
    watcher.publish("homeassistant/status", "online")
    until(lambda: len(watcher.payloads(f"{TOPIC}/availability")) == 2)
    doors.close()
    assert not seen.commands


def test_commands_are_only_handed_up_and_retained_ones_not_even_that(broker, open_doors, seen, chip):
    watcher = broker.watch()
    watcher.publish(f"{TOPIC}/command", "UNLOCK", qos=1, retain=True).wait_for_publish(5)
    doors = open_doors(mqtt=broker.settings | {"remote_unlock": True}, relay={"chip": chip.path, "line": 7})
    seen.wait("denied", "retained_command")
    watcher.publish(f"{TOPIC}/command", "UNLOCK", retain=True)
    for payload in [b"\xff open", "UNLOCK", "lockdown\n"]:
        watcher.publish(f"{TOPIC}/command", payload)
    until(lambda: len(seen.commands) == 2)
    assert [command.action for command in seen.commands] == ["unlock", "lockdown"]
    assert [event.reason for event in seen.events] == ["retained_command", "retained_command", "unknown_command"]
    assert len(chip.history(7)) == 1 and doors.mode == "normal"

    broker.stop()
    broker.start()
    seen.wait("denied", "retained_command", count=3)
    assert len(seen.commands) == 2


def test_after_an_outage_alarms_are_delivered_and_grants_are_not(broker, open_doors, seen):
    online_watcher = broker.watch("recorder")
    doors = open_doors(mqtt=broker.settings)
    online(online_watcher)
    broker.process.send_signal(signal.SIGSTOP)
    doors.publish(Event(type="granted", name="in flight"))
    broker.process.kill()
    broker.stop()
    seen.wait("fault", "disconnected")
    doors.publish(Event(type="granted", name="offline"))
    doors.publish(Event(type="forced"))
    doors.grant(Grant())
    until(lambda: doors.status().unlocked)  # the door does not need the broker
    broker.start()
    watcher = broker.watch("recorder")
    seen.wait("recovered")
    until(lambda: watcher.json("event"))  # paho reports the connection before it sends what waited
    doors.publish(Event(type="held"))
    until(lambda: len(watcher.json("event")) >= 2)
    assert [event["type"] for event in watcher.json("event")] == ["forced", "held"]


def test_a_flood_of_commands_is_cut_short(broker, open_doors, seen):
    watcher = broker.watch()
    doors = open_doors(mqtt=broker.settings | {"remote_unlock": True})
    online(watcher)
    started = time.monotonic()
    for _ in range(300):
        watcher.publish(f"{TOPIC}/command", "normal")
    watcher.publish("homeassistant/status", "online")
    until(lambda: len(watcher.payloads(f"{TOPIC}/availability")) == 2)
    doors.close()
    assert 10 <= len(seen.commands) <= 10 * (1 + time.monotonic() - started)


def test_a_wrong_password_or_certificate_is_named(broker, open_doors, seen, tmp_path):
    (tmp_path / "wrong").write_text("hunter2")
    open_doors(mqtt=broker.settings | {"password_file": str(tmp_path / "wrong")})
    assert "Not authorized" in seen.wait("fault", "refused").details["message"]
    open_doors(mqtt=broker.settings | {"ca_file": None})
    assert "certificate verify failed" in seen.wait("fault", "unreachable").details["message"]
    assert "hunter2" not in repr(seen.events)


def test_door_names_make_safe_and_distinct_ids():
    ids = [home_assistant.node_id(name) for name in ["a-b", "a b", "a/b", "a#b", "正门", "后门"]]
    assert ids[0] == "a-b" and len(set(ids)) == 6
    assert all(node.isascii() and node.replace("-", "").isalnum() for node in ids)
