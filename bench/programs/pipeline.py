# ruff: noqa: C417 - each stage calls a function, as in the Pipe program.
from functools import reduce

records = list(map(lambda i: {"id": i, "score": i * 7 % 100}, range(700000)))
passed = list(filter(lambda r: r["score"] >= 40, records))
weights = list(map(lambda r: r["score"] * 2, passed))
print(reduce(lambda a, b: a + b, weights, 0))
