def counter(step):
    count = 0

    def advance():
        nonlocal count
        count += step
        return count

    return advance


def compose(f, g):
    return lambda x: g(f(x))


def run(rounds):
    advance = counter(3)
    scramble = compose(lambda x: x * 7 + 1, lambda x: x % 1009)
    total = 0
    for _ in range(rounds):
        total += scramble(advance())
    return total


print(run(1200000))
