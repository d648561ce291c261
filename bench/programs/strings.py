def run_lengths(text):
    runs = []
    i = 0
    while i < len(text):
        start = i
        while i < len(text) and text[i] == text[start]:
            i += 1
        runs.append(text[start] + str(i - start))
    return "".join(runs)


def sample(count):
    letters = "abcdefg"
    return "".join([letters[i * i // 5 % 7] for i in range(count)])


encoded = run_lengths(sample(900000))
print(len(encoded), encoded[0:20].upper())
