"""Filters that complete Daubechies' wavelets at the ends of an interval. Built once, in float64.

The layout is that of Cohen, Daubechies and Vial. With N vanishing moments, each step keeps the
interior filters and has N scaling functions and N wavelets at each end. Their fixed edge filters
annihilate sampled polynomials only after a preconditioning that is not orthogonal. Here the edge
filters are rebuilt at each step, from what the earlier steps have made of the sampled polynomials,
so that the transform is both orthonormal and exact on them.
"""

import functools

import numpy as np
import pywt
from numpy.polynomial import legendre


def interior_filters(order: int) -> np.ndarray:
    """The low-pass and the high-pass taps of the least asymmetric wavelet."""
    # Below order 4 the two families coincide, and PyWavelets holds more digits of this one.
    low = np.array(pywt.Wavelet(f"db{order}" if order < 4 else f"sym{order}").rec_lo)
    return np.stack([low, low[::-1] * (-1) ** np.arange(2 * order)])


def edge_width(order: int) -> int:
    """The number of values that the filters of one end read."""
    return 3 * order - 1


@functools.cache
def edge_filters(order: int, steps: int, mirrored: bool) -> np.ndarray:
    """The left end's filters, indexed by step, low or high, output and input. Finest step first.

    The right end's are the left end's of the mirrored wavelet.
    """
    taps = interior_filters(order)[:, :: -1 if mirrored else 1]
    width = edge_width(order)
    free = _left_by_interior(taps, order)

    # Each column is a polynomial in the place, except in its first ``order`` entries.
    places = np.arange(width)
    polynomials = _legendre(places, order)
    reads = 2 * places[:, None] - order + 1 + np.arange(2 * order)
    coarsen = np.linalg.lstsq(taps[0] @ _legendre(reads, order), polynomials)[0]

    filters = np.empty((steps, 2, order, width))
    for step in range(steps):
        rotation = np.linalg.qr(free @ polynomials, mode="complete")[0]
        filters[step] = [_stagger(rows) for rows in np.split(rotation.T @ free, 2)]
        polynomials[:order] = filters[step, 0] @ polynomials @ coarsen
    return filters


def _legendre(places: np.ndarray, order: int) -> np.ndarray:
    return legendre.legvander(2 * places / edge_width(order) - 1, order - 1)


def _left_by_interior(taps: np.ndarray, order: int) -> np.ndarray:
    """Orthonormal rows that span what the interior filters leave out at the left end."""
    width = edge_width(order)
    rows = np.zeros((order, 2, 2 * width))
    for k in range(order):
        rows[k, :, order + 1 + 2 * k :][:, : 2 * order] = taps
    near = rows.reshape(2 * order, -1)[:, :width]
    return np.linalg.eigh(near.T @ near)[1][:, : 2 * order].T


def _stagger(rows: np.ndarray) -> np.ndarray:
    """The same span, turned so that the supports grow with the index, each with a fixed sign."""
    rotation = np.linalg.qr(rows[:, ::-2], mode="complete")[0]
    rows = (rotation.T @ rows)[::-1]
    return rows * np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])[:, None]
