import sys


def price(unit: int, count: int) -> int:
    goods = unit * count
    if count >= 10:
        goods -= goods // 10
    return goods + 400


if __name__ == "__main__":
    print(price(int(sys.argv[1]), int(sys.argv[2])))
