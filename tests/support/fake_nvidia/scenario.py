"""Settings from the test to the fake libraries, and the events that they record for it."""

import json
import os
import signal
from pathlib import Path

STATE_DIRECTORY = Path(os.environ["FAKE_GPU_DIRECTORY"])


def get_setting(name, default=None):
    return json.loads((STATE_DIRECTORY / "scenario.json").read_text()).get(name, default)


def record_event(event):
    with (STATE_DIRECTORY / "events").open("a") as file:
        print(os.getpid(), event, file=file)


def simulate_crash():
    print("an illegal memory access was encountered", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)
