class Limiter:
    """Allows each key `limit` calls in any `window` seconds.

    - Keys are independent.
    - A call stops counting once it is exactly `window` seconds old, and no sooner.
    - A refused call does not count.
    - `reset(key)` forgets that key's calls and no others. An unknown key is no error.
    - A `limit` below 1 raises ValueError.
    """

    def __init__(self, limit: int, window: float) -> None:
        if limit < 1:
            raise ValueError("limit must be at least 1")
        self._limit, self._window = limit, window
        self._calls: dict[str, list[float]] = {}

    def allow(self, key: str, now: float) -> bool:
        calls = self._calls.setdefault(key, [])
        calls[:] = [time for time in calls if now - time < self._window]
        if len(calls) >= self._limit:
            return False
        calls.append(now)
        return True

    def reset(self, key: str) -> None:
        self._calls.pop(key, None)
