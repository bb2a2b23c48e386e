"""Durations, amounts and times of day, as people write and read them."""

import re
from datetime import datetime, timedelta

_NUMBER = r"(\d{1,12}(?:\.\d+)?|\.\d+)"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def parse_duration(text: str) -> float:
    """Parse `90s`, `15m` or `1h30m` into seconds."""
    part = _NUMBER + "(ms|s|m|h|d)"
    compact = text.lower().replace(" ", "")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, compact))
    if re.sub(part, "", compact) or not 0 < seconds <= 366 * 86400:
        raise ValueError(f"{text!r} is not a duration; write 90s, 15m or 8h")
    return seconds


def parse_amount(text: str) -> int:
    """Parse `500000`, `500k`, `2M` or `5MB`; the scales are decimal."""
    found = re.fullmatch(_NUMBER + r" ?([kmg]?)b?", text.strip().lower().replace("_", ""))
    amount = int(float(found[1]) * _SCALES[found[2]]) if found else 0
    if amount < 1:
        raise ValueError(f"{text!r} is not an amount; write 500000, 500k or 2M")
    return amount


def parse_dollars(text: str) -> float:
    found = re.fullmatch(r"\$?" + _NUMBER, text.strip())
    if not found or not float(found[1]):
        raise ValueError(f"{text!r} is not an amount of US dollars; write 20 or 7.50")
    return float(found[1])


def parse_share(text: str) -> float:
    """Parse `20%` into 0.2."""
    found = re.fullmatch(_NUMBER + " ?%", text.strip())
    if not found or float(found[1]) >= 100:
        raise ValueError(f"{text!r} is not a share below 100%; write 20%")
    return float(found[1]) / 100


def parse_time_of_day(text: str) -> int:
    """Parse `07:00` into minutes after midnight."""
    found = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", text.strip())
    if not found:
        raise ValueError(f"{text!r} is not a time of day; write 07:00")
    return int(found[1]) * 60 + int(found[2])


def next_time_of_day(minutes: int, now: float) -> float:
    """The first timestamp after `now` at which local time is `minutes` past midnight."""
    today = datetime.fromtimestamp(now).replace(hour=minutes // 60, minute=minutes % 60, second=0, microsecond=0)
    if today.timestamp() > now:
        return today.timestamp()
    return (today + timedelta(days=1)).timestamp()


def show_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m" if minutes else f"{hours}h"
    if minutes:
        return f"{minutes}m{rest:02}s" if rest else f"{minutes}m"
    return f"{rest}s"


def show_time(moment: float) -> str:
    return datetime.fromtimestamp(moment).strftime("%Y-%m-%d %H:%M")


def show_cost(dollars: float) -> str:
    return f"${dollars:.4f}" if 0 < dollars < 0.01 else f"${dollars:,.2f}"
