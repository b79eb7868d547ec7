"""The entities by which Home Assistant discovers a door."""

import hashlib
import re
from typing import Any

import msgspec

from edge.terminal.doors.records import Mode
from edge.terminal.doors.settings import DoorSettings, InputSettings, MqttSettings
from edge.terminal.events import EVENT_TYPES


def node_id(door: str) -> str:
    """The door's name if it is safe in a topic. Else a safe form with a hash, so that two names never share one."""
    safe = re.sub(r"[^a-zA-Z0-9_-]+", "-", door).strip("-")
    return door if safe == door else f"{safe or 'door'}-{hashlib.sha256(door.encode()).hexdigest()[:6]}"


def modes(settings: DoorSettings) -> list[Mode]:
    return ["normal", "lockdown"] if settings.panel else ["normal", "lockdown", "hold_open"]


def announcements(settings: DoorSettings, mqtt: MqttSettings, topic: str) -> dict[str, bytes]:
    """Retained payloads by topic. An empty one removes an entity that an earlier config announced."""
    node, inputs = node_id(settings.name), settings.inputs or InputSettings()

    def state(key: str) -> dict[str, Any]:
        return {"state_topic": f"{topic}/state", "value_template": f"{{{{ value_json.{key} }}}}"}

    def flag(key: str, device_class: str) -> dict[str, Any]:
        template = f"{{{{ 'ON' if value_json.{key} else 'OFF' }}}}"
        return state(key) | {"value_template": template, "device_class": device_class}

    command = {"command_topic": f"{topic}/command"}
    entities: list[tuple[str, str, bool, dict[str, Any]]] = [
        ("event", "event", True, {"state_topic": f"{topic}/event", "event_types": EVENT_TYPES}),
        ("binary_sensor", "problem", True, flag("problem", "problem")),
        ("binary_sensor", "lock", settings.relay is not None, flag("unlocked", "lock")),
        ("binary_sensor", "door", inputs.contact is not None, flag("open", "door")),
        ("binary_sensor", "tamper", inputs.tamper is not None, flag("tampered", "tamper")),
        ("sensor", "mode", not mqtt.remote_unlock, state("mode")),
        ("select", "mode", mqtt.remote_unlock, state("mode") | command | {"options": modes(settings)}),
        # A button, not a lock entity: an unlock is momentary, and "LOCK" would have nothing to do.
        ("button", "unlock", mqtt.remote_unlock and not settings.panel, command | {"payload_press": "UNLOCK"}),
        ("button", "end_lockdown", mqtt.remote_unlock, command | {"payload_press": "END_LOCKDOWN"}),
    ]
    shared = {
        "availability_topic": f"{topic}/availability",
        "device": {"identifiers": [f"facelatch_{node}"], "name": settings.name, "manufacturer": "facelatch"},
    }
    return {
        f"{mqtt.discovery_prefix}/{component}/facelatch_{node}/{name}/config": (
            msgspec.json.encode(
                {"name": name.replace("_", " ").capitalize(), "unique_id": f"facelatch_{node}_{name}"} | shared | config
            )
            if present
            else b""
        )
        for component, name, present, config in entities
    }
