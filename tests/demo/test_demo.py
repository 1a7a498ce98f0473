import os
import pty
import re
import signal
import subprocess

import httpx
import pytest

from support.command import SHIFTWATCH, list_events, run_shiftwatch

pytestmark = pytest.mark.slow


def test_in_a_pipe_it_prints_both_incidents_and_exits(tmp_path):
    done = run_shiftwatch("demo", "--data", tmp_path)
    bag_event, event = list_events(tmp_path)
    assert (bag_event["label"], event["label"]) == ("stationary", "fast")
    assert event["id"][:8] in done.stdout
    assert 8.5 <= event["start_s"] <= 12
    assert "http" not in done.stdout


def test_on_a_terminal_its_link_leads_to_the_event(tmp_path):
    screen, terminal = pty.openpty()
    command = [*SHIFTWATCH, "demo", "--data", tmp_path]
    with subprocess.Popen(command, stdout=terminal) as demo, os.fdopen(screen) as lines:
        os.close(terminal)
        try:
            link = next(found[0] for line in lines if (found := re.search(r"http://\S+", line)))
            page = httpx.get(link, follow_redirects=True, trust_env=False, timeout=60)
            assert "Demo square" in page.text
            demo.send_signal(signal.SIGINT)
            assert demo.wait(30) == 0
        finally:
            demo.kill()
