"""Learns when a camera is usually dark, so that lights-out is not reported as a covered lens."""

DAY_S = 86_400
MIN_PERIOD_S = 3600
MAX_DAILY_PERIOD_S = 20 * 3600
"""A period up to this long is expected again daily; a longer one, such as a weekend, weekly."""
MAX_PERIOD_S = 4 * DAY_S
TOLERANCE_S = 5400
"""Allows for variation between days, and for daylight saving time."""
HISTORY_S = 15 * DAY_S


class DarknessHistory:
    """Only periods that have ended count, so a lens that stays covered is never learnt."""

    def __init__(self) -> None:
        self.periods: list[tuple[float, float]] = []
        """Start and end, in Unix time."""

    def add_period(self, started_at: float, ended_at: float) -> None:
        if MIN_PERIOD_S <= ended_at - started_at <= MAX_PERIOD_S:
            recent = [period for period in self.periods if 0 <= ended_at - period[1] < HISTORY_S]
            self.periods = [*recent, (started_at, ended_at)]

    def remove_period_at(self, unix_time: float) -> None:
        self.periods = [
            (started_at, ended_at)
            for started_at, ended_at in self.periods
            if not started_at <= unix_time <= ended_at + TOLERANCE_S
        ]

    def is_usually_dark(self, unix_time: float) -> bool:
        for started_at, ended_at in self.periods:
            day_offsets = range(1, 8) if ended_at - started_at <= MAX_DAILY_PERIOD_S else (7, 14)
            for days in day_offsets:
                if started_at - TOLERANCE_S <= unix_time - days * DAY_S <= ended_at + TOLERANCE_S:
                    return True
        return False
