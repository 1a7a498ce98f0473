from shiftwatch.core.clock import Clock


class FakeClock(Clock):
    """`elapsed_s` passes time, and `boot_time` steps the wall clock."""

    def __init__(self, boot_time=1_800_000_000.0, boot_id="boot"):
        self.elapsed_s, self.boot_time, self.boot_id = 100.0, boot_time, boot_id

    def get_uptime_s(self):
        return self.elapsed_s

    def get_boot_time(self):
        return self.boot_time
