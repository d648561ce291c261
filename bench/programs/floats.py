def escapes_after(x0, y0, limit):
    x = y = 0.0
    steps = 0
    while steps < limit and x * x + y * y <= 4.0:
        x, y = x * x - y * y + x0, 2.0 * x * y + y0
        steps += 1
    return steps


def mandelbrot(size):
    total = 0
    for row in range(size):
        for column in range(size):
            total += escapes_after(3.0 * column / size - 2.0, 2.0 * row / size - 1.0, 100)
    return total


print(mandelbrot(300))
