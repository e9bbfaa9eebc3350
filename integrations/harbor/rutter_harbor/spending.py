"""Tokens and cost, from what `rutter run --json` printed."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Spending:
    usage: Counter[str]
    dollars: float | None


def read_spending(path: Path) -> Spending:
    """A run that was stopped has no result, so its replies are added up."""
    replies: Counter[str] = Counter()
    total: Counter[str] | None = None
    price: dict[str, int] | None = None
    with path.open("rb") as lines:
        for line in lines:
            try:
                event = json.loads(line)
            except ValueError:
                continue  # The last line of such a run may be cut short.
            match event:
                case {"type": "turn_started"}:
                    price = event.get("price")
                case {"type": "model_response" | "summary_response", "usage": usage}:
                    replies.update(usage)
                case {"type": "result", "usage": usage}:
                    total = Counter(usage)
    if total is not None and total != replies:
        # The rest is what Graph tasks used, perhaps of another model.
        return Spending(total, None)
    return Spending(replies, _dollars(replies, price) if price else None)


def _dollars(usage: Counter[str], price: dict[str, int]) -> float:
    """A price is in millionths of a dollar for a million tokens."""
    tokens = {kind: usage[f"{kind}_tokens"] for kind in ("input", "cached", "cache_write", "output")}
    tokens["input"] = max(0, tokens["input"] - tokens["cached"] - tokens["cache_write"])
    return sum(count * price[kind] for kind, count in tokens.items()) / 1e12
