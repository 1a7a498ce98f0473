import os
import signal

import pytest

from shiftwatch.config.schema import Config
from shiftwatch.core.data_directory import HUB_STATE_FILE
from shiftwatch.daemon import hub_process
from shiftwatch.ipc import child_process
from support.command import wait_until

CHILD_SOURCE = """
import os, pathlib, time
from shiftwatch.ipc.child_process import initialize_child_process, send_heartbeat
directory = pathlib.Path(initialize_child_process(0).strip())
send_heartbeat()
(directory / f"{os.getpid()}.pid").touch()
while True:
    if not (directory / f"{os.getpid()}.hang").exists():
        send_heartbeat()
    time.sleep(0.05)
"""


@pytest.mark.parametrize(
    ("signal_number", "timeout_s", "expected_message"),
    [
        (signal.SIGKILL, 600, "stopped"),
        (signal.SIGSTOP, 600, "was suspended"),
        (None, 2, "sent no heartbeat"),
    ],
)
def test_failed_child_is_replaced(
    tmp_path, monkeypatch, caplog, signal_number, timeout_s, expected_message
):
    (tmp_path / "fake_child.py").write_text(CHILD_SOURCE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(child_process, "MIN_RESTART_DELAY_S", 0.01)
    monkeypatch.setattr(child_process, "POLL_INTERVAL_S", 0.1)
    child = child_process.ChildProcess("child", ["fake_child"], str(tmp_path), int, timeout_s)
    try:
        [pid_path] = wait_until(lambda: list(tmp_path.glob("*.pid")))
        wait_until(lambda: child.is_responsive(60))
        if signal_number:
            os.kill(int(pid_path.stem), signal_number)
        else:
            pid_path.with_suffix(".hang").touch()
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
    finally:
        child.stop()
    assert f"child {expected_message}" in caplog.text
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_path.stem), 0)


def test_hub_state_is_not_reported_without_a_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setattr(hub_process, "START_DELAY_S", 600)
    process = hub_process.HubProcess(tmp_path)
    process.apply_config(Config(hub=f"postgresql:///shiftwatch?host={tmp_path}"))
    (tmp_path / HUB_STATE_FILE).write_text("up to date")
    assert process.get_status() == {"hub": "the replicator is not responding"}
    process.close()
    assert process.get_status() == {}
