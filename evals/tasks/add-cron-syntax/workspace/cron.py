import sys

FIELDS = {"minute": range(60), "hour": range(24), "month": range(1, 13), "weekday": range(7)}


def expand(field: str, expression: str) -> list[int]:
    return list(FIELDS[field]) if expression == "*" else [int(expression)]


if __name__ == "__main__":
    print(*expand(sys.argv[1], sys.argv[2]))
