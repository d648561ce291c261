"""The time, the local zone and randomness."""

import os
import time
from functools import cached_property
from typing import TYPE_CHECKING

from pipe_lang.records import NamedTuple

if TYPE_CHECKING:
    from random import Random

_HALF_YEAR = 183 * 86_400
# The C library fails on years that do not fit its integers. No zone has rules out there.
_FARTHEST = 2**55


class Zone(NamedTuple):
    name: str
    offset: int  # Seconds east of UTC.


class Clock:
    def now(self) -> float:
        """Unix time in seconds."""
        return time.time()

    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic(self) -> float:
        return time.monotonic()

    def zone_at(self, seconds: int) -> Zone:
        """The process's local zone at a Unix time."""
        local = time.localtime(max(-_FARTHEST, min(seconds, _FARTHEST)))
        return Zone(local.tm_zone, local.tm_gmtoff)

    def offset_named(self, name: str, seconds: int) -> int | None:
        """The offset that the local zone calls `name`, in that year or else in this one."""
        for moment in (seconds, int(self.now())):
            for shift in (0, -_HALF_YEAR, _HALF_YEAR, -_HALF_YEAR // 2, _HALF_YEAR // 2):
                if (zone := self.zone_at(moment + shift)).name == name:
                    return zone.offset
        return None

    def secure_bytes(self, count: int) -> bytes:
        return os.urandom(count)

    @cached_property
    def random(self) -> "Random":
        """This runtime's own generator. Not for secrets."""
        from random import Random

        return Random()

    @cached_property
    def secure_random(self) -> "Random":
        from random import SystemRandom

        return SystemRandom()
