"""Events, state and remote commands over MQTT 5. State is retained; events and commands never are."""

import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import msgspec

from edge.system.network import client_context
from edge.system.secrets import read_secret
from edge.terminal.doors import home_assistant
from edge.terminal.doors.extras import require
from edge.terminal.doors.notifier import Notifier
from edge.terminal.doors.payload import Payload
from edge.terminal.doors.records import GRANT_LIFETIME_S, Action, Command, Status
from edge.terminal.doors.settings import DoorSettings, MqttSettings

MAX_WAITING_EVENTS = 1000
MAX_COMMANDS_PER_S = 10
# Short, because a command stuck in a stalled connection can arrive for as long as that connection lives.
_KEEPALIVE_S = 5
_CONNECTING = "connecting to the broker"


class Mqtt:
    def __init__(
        self,
        door: DoorSettings,
        settings: MqttSettings,
        notifier: Notifier,
        status: Callable[[], Status],
        on_command: Callable[[Command], None],
    ) -> None:
        self._paho = paho = require("paho.mqtt.client")
        node = home_assistant.node_id(door.name)
        self._settings = settings
        self._topic = settings.topic or f"facelatch/{node}"
        self._announcements = home_assistant.announcements(door, settings, self._topic) if settings.discovery else {}
        actions: list[Action] = [*home_assistant.modes(door), "end_lockdown"]
        if not door.panel:  # a panel opens only for a card
            actions.append("unlock")
        self._actions = {action.encode(): action for action in actions}
        self._notifier = notifier
        self._status = status
        self._on_command = on_command
        self._command_times = deque([-math.inf] * MAX_COMMANDS_PER_S, MAX_COMMANDS_PER_S)
        self._showing = threading.Lock()
        self._closing = False

        client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id=f"facelatch-{node}", protocol=paho.MQTTv5)
        self._client = client
        if settings.tls:
            client.tls_set_context(client_context("mqtt", settings.ca_file, settings.cert_file, settings.key_file))
        if settings.username:
            password = settings.password_file and read_secret(settings.password_file, "mqtt.password_file")
            client.username_pw_set(settings.username, password)
        client.will_set(f"{self._topic}/availability", "offline", qos=1, retain=True)
        client.max_queued_messages_set(MAX_WAITING_EVENTS)
        client.reconnect_delay_set(1, 8)
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.on_disconnect = self._on_disconnect
        client.on_message = self._on_message
        port = settings.port or (8883 if settings.tls else 1883)
        client.connect_async(settings.host, port, keepalive=_KEEPALIVE_S, clean_start=True)
        notifier.watch("mqtt", _CONNECTING)
        client.loop_start()

    def publish(self, payload: Payload) -> None:
        seconds_left = payload.seconds_left
        if not seconds_left or (payload.is_grant and not self._client.is_connected()):
            return
        properties = self._paho.Properties(self._paho.PacketTypes.PUBLISH)
        properties.MessageExpiryInterval = seconds_left
        # At QoS 1 the client would send a grant again after a reconnect, and the broker keep it for absent subscribers.
        qos = 0 if payload.is_grant else 1
        result = self._client.publish(f"{self._topic}/event", payload.body, qos, properties=properties)
        if result.rc == self._paho.MQTT_ERR_QUEUE_SIZE:
            self._notifier.fault("mqtt_queue", "overflow", "the broker is too far behind, so new events are not sent")
        elif qos and self._client.is_connected():
            self._notifier.ok("mqtt_queue")

    def show_status(self) -> None:
        with self._showing:  # or an older state could overtake a newer one
            if self._client.is_connected():
                self._client.publish(f"{self._topic}/state", msgspec.json.encode(self._status()), retain=True)

    def close(self) -> None:
        self._closing = True
        self.show_status()
        # This reason asks the broker to publish our will, "offline".
        self._client.disconnect(
            self._paho.ReasonCode(self._paho.PacketTypes.DISCONNECT, "Disconnect with will message")
        )
        stopping = threading.Thread(target=self._client.loop_stop, daemon=True)  # it may be deep in a name look-up
        stopping.start()
        stopping.join(2)

    def _announce(self) -> None:
        for topic, payload in self._announcements.items():
            self._client.publish(topic, payload, retain=True)
        self.show_status()
        self._client.publish(f"{self._topic}/availability", "online", retain=True)

    def _on_connect(self, client: Any, _data: None, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason.is_failure:
            self._notifier.fault("mqtt", "refused", f"the broker {self._settings.host} refused us: {reason}")
            return
        if self._settings.remote_unlock:
            # Without retainAsPublished, a retained command sent while we listen would arrive looking like any other.
            options = self._paho.SubscribeOptions(qos=0, retainAsPublished=True)
            client.subscribe(f"{self._topic}/command", options=options)
        if self._settings.discovery:
            client.subscribe(f"{self._settings.discovery_prefix}/status")
        self._notifier.ok("mqtt")
        self._announce()

    def _on_connect_fail(self, _client: Any, _data: None) -> None:
        cause = sys.exc_info()[1]  # paho passes no cause, but calls this while handling it
        self._notifier.fault("mqtt", "unreachable", f"cannot reach the broker {self._settings.host}: {cause}")

    def _on_disconnect(self, _client: Any, _data: None, _flags: Any, reason: Any, _properties: Any) -> None:
        if not self._closing and self._notifier.health()["mqtt"] in (None, _CONNECTING):
            self._notifier.fault("mqtt", "disconnected", f"lost the broker {self._settings.host}: {reason}")

    def _on_message(self, _client: Any, _data: None, message: Any) -> None:
        if message.topic == f"{self._settings.discovery_prefix}/status":
            if message.payload == b"online":
                self._announce()
        elif message.topic == f"{self._topic}/command" and self._settings.remote_unlock and message.payload:
            self._command(message.payload, retained=message.retain)

    def _command(self, payload: bytes, *, retained: bool) -> None:
        now = time.monotonic()
        if now - self._command_times[0] < 1:
            return  # a flood must not crowd alarms out of the log
        self._command_times.append(now)
        action = self._actions.get(payload.strip().lower())
        if retained or action is None:
            self._notifier.event("denied", "retained_command" if retained else "unknown_command", source="mqtt")
        else:
            self._on_command(Command(action, "mqtt", now + GRANT_LIFETIME_S))
