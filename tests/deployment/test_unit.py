"""Static checks of the systemd unit."""

import re

import pytest

from support.command import require_program
from support.scripts import SCRIPT_DIRECTORY, run_command

KIT_DIRECTORY = SCRIPT_DIRECTORY / "kit"
UNIT_TEXT = (KIT_DIRECTORY / "shiftwatch.service").read_text()
# Each of these is newer than systemd 237, or blocks the GPU.
UNSUPPORTED_ON_NANO = (
    "Type=exec|STATE_DIRECTORY|LoadCredential|OOMPolicy|Protect(Clock|KernelLogs|Proc|Hostname)"
    "|ProcSubset|RestrictSUIDSGID|PrivateMounts|PrivateIPC|@system-service|PrivateDevices"
    "|DevicePolicy|DeviceAllow|MemoryDenyWriteExecute"
)


def test_unit_has_no_setting_that_is_unsupported_on_the_nano():
    assert not re.findall(UNSUPPORTED_ON_NANO, re.sub("#.*", "", UNIT_TEXT))


@pytest.mark.parametrize(("drop_in", "max_exposure"), [("no-gpu.conf", 2.5), (None, 3.0)])
def test_systemd_parses_the_unit_and_rates_its_exposure_low(drop_in, max_exposure, tmp_path):
    drop_in_text = (KIT_DIRECTORY / drop_in).read_text() if drop_in else ""
    unit_text = UNIT_TEXT.replace("/opt/shiftwatch/current", str(KIT_DIRECTORY))
    unit_path = tmp_path / "shiftwatch.service"
    unit_path.write_text(unit_text + drop_in_text)
    result = run_command(
        require_program("systemd-analyze"), "security", "--offline=true", unit_path
    )
    assert unit_path.name not in result.stderr
    exposure = re.search(r"Overall exposure level for \S+ (\d+\.\d)", result.stdout)[1]
    assert float(exposure) <= max_exposure
