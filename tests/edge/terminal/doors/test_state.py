import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge.terminal.doors import Grant
from edge.terminal.doors.state import DoorState


def shut_door(reports):
    state = DoorState(lambda kind, reason, _: reports.append(f"{kind} {reason}".strip()), unlock_s=5, held_s=30)
    state.set_contact(False, 0)
    return state


def apply(state, step, now):
    state.tick(now)
    if step == "grant":
        state.grant(Grant(), now)
    elif step in ("open", "shut"):
        state.set_contact(step == "open", now)
    elif step in ("exit", "exit_unlock"):
        state.request_exit(now, unlock=step == "exit_unlock")
    elif step != "wait":
        state.set_mode(step, now)


@pytest.mark.parametrize(
    ("steps", "expected", "unlocked"),
    [
        ({0: "grant", 4.9: "wait"}, [], True),
        ({0: "grant", 5: "wait"}, [], False),
        ({0: "grant", 6: "wait", 9: "wait"}, ["unused door_stayed_shut"], False),
        ({0: "grant", 1: "open", 2: "shut"}, ["opened", "closed"], False),
        ({0: "grant", 5.1: "open", 9: "wait"}, ["opened"], False),
        ({0: "grant", 1: "open", 2: "shut", 3: "open"}, ["opened", "closed", "forced no_grant"], False),
        ({0: "grant", 1: "open", 2: "grant", 3: "shut", 4: "open"}, ["opened", "closed", "opened"], True),
        ({1: "open", 2: "shut"}, ["forced no_grant", "closed after_forced"], False),
        ({0: "grant", 1: "open", 30.9: "wait"}, ["opened"], False),
        ({0: "grant", 1: "open", 31: "wait", 99: "shut"}, ["opened", "held open_too_long", "closed after_held"], False),
        ({0: "exit", 1: "open"}, ["exit", "opened"], False),
        ({0: "exit", 7: "open"}, ["exit", "forced no_grant"], False),
        ({0: "lockdown", 1: "exit_unlock"}, ["exit unlocked"], True),
        ({0: "exit_unlock", 1: "lockdown"}, ["exit unlocked"], True),
        ({0: "lockdown", 1: "grant"}, ["undelivered lockdown"], False),
        ({0: "grant", 1: "lockdown", 2: "normal"}, [], False),
        ({0: "hold_open", 1: "open", 500: "wait"}, ["opened"], True),
        ({0: "hold_open", 1: "open", 500: "normal", 529: "wait"}, ["opened"], False),
        ({0: "hold_open", 1: "open", 500: "normal", 530: "wait"}, ["opened", "held open_too_long"], False),
    ],
)
def test_story(steps, expected, unlocked):
    reports = []
    state = shut_door(reports)
    for now, step in steps.items():
        apply(state, step, now)
    assert (reports, state.unlocked(now)) == (expected, unlocked)


def test_a_persons_own_unlock_time():
    state = shut_door([])
    state.grant(Grant(unlock_s=20), 0)
    state.grant(Grant(), 1)
    assert state.unlocked(19) and not state.unlocked(20)


STEPS = ["grant", "open", "shut", "exit", "exit_unlock", "wait", "normal", "lockdown", "hold_open"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 7)), max_size=40))
def test_never_unlocked_without_a_recent_cause_and_never_forced_while_unlocked(script):
    reports, now, granted_at, exit_at = [], 0, -99, -99
    state = shut_door(reports)
    for step, pause in script:
        now += pause
        was_unlocked = state.unlocked(now)
        reports.clear()
        apply(state, step, now)
        granted_at = -99 if state.mode == "lockdown" else now if step == "grant" else granted_at
        exit_at = now if step == "exit_unlock" else exit_at
        assert not state.unlocked(now) or state.mode == "hold_open" or now - max(granted_at, exit_at) < 5
        assert not (was_unlocked and "forced no_grant" in reports)
