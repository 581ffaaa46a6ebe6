"""Checks and times solution.py. The grader draws other inputs of the same kind."""

import time

import numpy as np
from solution import count_near

for seed in range(3):
    random = np.random.default_rng(seed)
    centres = random.integers(0, 10_000, (20, 2))
    points = random.normal(random.choice(centres, 2000), 400).clip(0, 9999).astype(np.int64)
    radius = int(random.integers(100, 301))
    expected = (((points[:, None] - points) ** 2).sum(axis=2) <= radius**2).sum(axis=1) - 1
    began = time.perf_counter()
    got = count_near(points, radius)
    seconds = time.perf_counter() - began
    print("right" if np.array_equal(got, expected) else "WRONG", f"{seconds:.4f} s")
