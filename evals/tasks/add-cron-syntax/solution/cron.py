import re
import sys

FIELDS = {"minute": range(60), "hour": range(24), "month": range(1, 13), "weekday": range(7)}
NAMES = {"month": "jan feb mar apr may jun jul aug sep oct nov dec", "weekday": "sun mon tue wed thu fri sat"}


def position(field: str, value: str) -> int:
    return FIELDS[field].index(int(value)) if value.isdigit() else NAMES[field].split().index(value.lower())


def select(field: str, item: str) -> list[int]:
    match = re.fullmatch(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d+))?", item)
    if not match:
        raise ValueError(item)
    first, last, step = match.groups()
    values = list(FIELDS[field])
    start = position(field, first) if first else 0
    end = position(field, last) if last else start if first and not step else len(values) - 1
    chosen = values[start : end + 1] if start <= end else values[start:] + values[: end + 1]
    return chosen[:: int(step or 1)]


if __name__ == "__main__":
    try:
        _, field, expression = sys.argv
        print(*sorted({value for item in expression.split(",") for value in select(field, item)}))
    except (KeyError, ValueError) as error:
        print(f"bad field or expression: {error}", file=sys.stderr)
        sys.exit(2)
