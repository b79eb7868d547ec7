"""What the door tests share: a terminal that only records, and waiting without fixed sleeps."""

import time


def until(condition, timeout_s=10):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def soon(seconds):
    return time.monotonic() + seconds


class Recorder:
    def __init__(self):
        self.events, self.cards, self.keys, self.commands = [], [], [], []

    def of(self, kind, reason=None):
        return [event for event in self.events if event.type == kind and reason in (None, event.reason)]

    def wait(self, kind, reason=None, count=1):
        return until(lambda: self.of(kind, reason)[count - 1 :])[0]
