import sys


def total(unit: int, count: int) -> int:
    goods = unit * count
    if count >= 10:
        goods -= goods // 10
    return goods + (0 if goods >= 5000 else 400)


if __name__ == "__main__":
    print(total(int(sys.argv[1]), int(sys.argv[2])))
