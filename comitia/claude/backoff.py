"""Has all of a worker's calls to one model back off together."""

import random
import time

from comitia.claude.errors import AttemptFailedError

_LONGEST_GAP_SECONDS = 4
# With its jitter, this bounds how long a call sleeps on after an outage has ended.
_LONGEST_DELAY_SECONDS = 8


class Backoff:
    """Lets every request through while a model answers, and during an outage one at a time.

    An outage begins when the server asks for a wait, or when two calls fail in a row. So one request that
    the server cannot handle holds no other up.

    Attributes:
        reason: The latest failure, until a later request is answered.
    """

    def __init__(self) -> None:
        self.reason: str | None = None
        self._failed_call: str | None = None
        self._is_outage = False
        self._gap = 1.0
        self._next_turn = 0.0
        self._latest_sent = 0.0

    @property
    def pause(self) -> float:
        """Seconds until a request may be sent."""
        return max(0, self._next_turn - time.monotonic()) if self._is_outage else 0

    def take_turn(self) -> float | None:
        """Return the time at which a request is being sent, or None if it must not be."""
        if self.pause:
            return None
        now = time.monotonic()
        if self._is_outage:
            self._gap = min(2 * self._gap, _LONGEST_GAP_SECONDS)
            self._next_turn = now + self._gap
        return now

    def note_answer(self, sent: float) -> None:
        """End an outage, unless a request that was sent later has failed."""
        if sent >= self._latest_sent:
            self.reason, self._failed_call, self._is_outage = None, None, False
            self._gap, self._next_turn, self._latest_sent = 1, 0, sent

    def note_failure(self, sent: float, call_id: str, failure: AttemptFailedError) -> None:
        """Note a failure that a wait may mend, unless a request that was sent later has been answered."""
        if self.reason is None and sent < self._latest_sent:
            return
        self._is_outage |= bool(failure.wait) or self._failed_call not in (None, call_id)
        self.reason, self._failed_call = failure.message, call_id
        self._latest_sent = max(self._latest_sent, sent)
        self._next_turn = max(self._next_turn, time.monotonic() + max(failure.wait or 0, 1))

    def delay(self, waited: float) -> float:
        """Return the seconds until a call that has waited so long should try again."""
        own = min(max(waited / 2, 1), _LONGEST_DELAY_SECONDS)
        return max(self.pause, own) + random.uniform(0, own / 2)
