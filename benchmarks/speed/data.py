"""The data that jaxcart and its peers are timed on. Only NumPy is loaded, for fair cold times."""

import numpy as np


def curve(n):
    x = np.arange(1, n + 1) / n
    f = 4 * np.sin(9 * x**2) + 3 * (x > 0.37) + 6 * np.exp(-(((x - 0.8) / 0.01) ** 2))
    return x, f + np.random.default_rng(0).normal(size=n)


def image(side):
    row, column = np.indices((side, side)) / side
    f = 3 * np.sin(5 * row * column) + 4 * (np.hypot(row - 0.4, column - 0.6) < 0.2)
    return f + np.random.default_rng(0).normal(size=f.shape)


def table(n, columns=20):
    rng = np.random.default_rng(0)
    x = rng.random((n, columns))
    a, b, c, d, e = (x[:, j % columns] for j in range(5))
    return x, 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.normal(size=n)
