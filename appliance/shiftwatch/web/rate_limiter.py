"""Sliding-window rate limit on failed logins."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable

from fastapi import HTTPException

from shiftwatch.store.access import Principal

WINDOW_S = 300.0
MAX_ATTEMPTS_PER_ADDRESS = 5
MAX_TOTAL_ATTEMPTS = 100


class LoginRateLimiter:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures: deque[tuple[float, str]] = deque()
        self._lock = threading.Lock()

    def run_attempt(
        self, address: str, verify_password: Callable[[], Principal | None]
    ) -> Principal | None:
        """Call `verify_password`, or raise 429 if `address` or the server is over its limit.

        A success does not reset the count: a viewer could otherwise alternate logins with
        guesses at an admin's password.
        """
        with self._lock:  # serializing also bounds the memory used for password hashing
            now = self._clock()
            while self._failures and self._failures[0][0] <= now - WINDOW_S:
                self._failures.popleft()
            address_failures = [failure for failure in self._failures if failure[1] == address]
            for failures, max_attempts in (
                (address_failures, MAX_ATTEMPTS_PER_ADDRESS),
                (self._failures, MAX_TOTAL_ATTEMPTS),
            ):
                if len(failures) >= max_attempts:
                    retry_after_s = math.ceil(failures[0][0] + WINDOW_S - now)
                    minutes = math.ceil(retry_after_s / 60)
                    message = f"too many wrong passwords. Try again in {minutes} min"
                    raise HTTPException(429, message, {"Retry-After": str(retry_after_s)})
            principal = verify_password()
            if not principal:
                self._failures.append((now, address))
            return principal
