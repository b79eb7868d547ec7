"""What the visitor is shown. It holds no score, and no name but that of the person just welcomed."""

import threading
import time
from dataclasses import dataclass, field

from edge.terminal.events import Event

VERDICT_S = 3.0
PANEL_S = 35.0  # longer than any panel may take to answer

# A site replaces any of these in the config's [screen] section.
TEXTS = {
    "idle": "",
    "come_closer": "Come closer",
    "look_at_camera": "Look at the camera",
    "hold_still": "Hold still",
    "uncover_eyes": "Uncover your eyes",
    "uncover_face": "Uncover your face",
    "lift_cap": "If you wear a cap, lift it",
    "wear_mask": "Put on a mask",
    "cover_nose": "Cover your nose",
    "poor_light": "The light is poor. Face the light",
    "present_card": "Present your card",
    "enter_pin": "Enter your PIN, then #",
    "wait": "Wait a moment, or present your card",
    "checking": "Checking",
    "sent": "Try the door",  # the panel has the card, and gave no answer
    "welcome": "Welcome",
    "refused": "Access refused",
    "unlocked": "The door is open. Come in",
    "enrolling": "Enrolling. Look at the camera",
    "lockdown": "This door is locked down",
    "hold_open": "This door is open",
    "out_of_service": "Out of service",
}


@dataclass(frozen=True)
class Message:
    state: str  # a key of TEXTS
    name: str | None = None
    text: str = field(default="", compare=False)  # in the site's own words


class Screen:
    """Follows the terminal's events. Where a panel decides, only its yes is a welcome."""

    def __init__(self, panel_decides: bool) -> None:
        self._panel_decides = panel_decides
        self._mutex = threading.Lock()
        self._verdict: Message | None = None
        self._until = 0.0
        self._person_id: str | None = None  # whose grant is being followed
        self.last_grant_was_remote = False

    def follow(self, event: Event) -> None:
        with self._mutex:
            if event.type == "granted":
                self._person_id, self.last_grant_was_remote = event.person_id, event.person_id is None
                if self.last_grant_was_remote:
                    self._verdict = None
                elif self._panel_decides:
                    self._show(Message("checking"), PANEL_S)
                else:
                    self._show(Message("welcome", event.name))
            elif event.type == "denied":
                if not event.details.keys() & {"actor", "source"}:  # a refused command is no news to a visitor
                    self._person_id = None
                    self._show(Message("refused"))
            elif self._person_id and event.person_id == self._person_id:
                if event.type == "panel_granted":
                    self._show(Message("welcome", event.name))
                elif event.type == "panel_silent":
                    self._show(Message("sent"))
                elif event.type in ("panel_denied", "undelivered"):
                    self._show(Message("refused"))

    def clear(self) -> None:
        with self._mutex:
            self._verdict = self._person_id = None

    def verdict(self) -> Message | None:
        with self._mutex:
            return self._verdict if time.monotonic() < self._until else None

    def _show(self, message: Message, duration_s: float = VERDICT_S) -> None:
        self._verdict, self._until = message, time.monotonic() + duration_s
