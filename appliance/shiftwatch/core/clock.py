"""The system's clocks, behind a class that tests replace, and time formatting. See docs/time.md."""

import time
import uuid
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path


class Clock:
    def get_uptime_s(self) -> float:
        """Seconds since boot. It is monotonic, and includes time in suspend."""
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def get_boot_time(self) -> float:
        """Returns the Unix time of the boot. It changes only when the wall clock steps."""
        return time.time() - self.get_uptime_s()

    @cached_property
    def boot_id(self) -> str:
        return uuid.UUID(Path("/proc/sys/kernel/random/boot_id").read_text().strip()).hex

    def get_unix_time(self) -> float:
        return self.get_boot_time() + self.get_uptime_s()


def to_local_datetime(unix_time: float) -> datetime:
    return datetime.fromtimestamp(unix_time, UTC).astimezone()


def format_rfc3339(unix_time: float) -> str:
    """In UTC, to the millisecond."""
    text = datetime.fromtimestamp(unix_time, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def format_local_time(unix_time: float) -> str:
    """Local time with its offset, which disambiguates the repeated hour in autumn."""
    return to_local_datetime(unix_time).isoformat(" ", "seconds")
