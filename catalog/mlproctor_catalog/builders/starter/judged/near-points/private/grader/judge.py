import numpy as np


def inputs(seed):
    random = np.random.default_rng(seed)
    towns = random.choice(random.integers(0, 10_000, (20, 2)), 2000)
    return random.normal(towns, 400).clip(0, 9999).astype(np.int64), int(random.integers(100, 301))


def correct(arguments, expected, got):
    return np.array_equal(got, expected)
