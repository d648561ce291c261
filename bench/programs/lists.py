def primes_below(limit):
    is_open = []
    for _ in range(limit):
        is_open.append(True)
    found = 0
    for i in range(2, limit):
        if is_open[i]:
            found = found + 1
            j = i * i
            while j < limit:
                is_open[j] = False
                j = j + i
    return found


print(primes_below(1500000))
