"""Denoises photographs beside scikit-image: python benchmarks/surfaces.py."""

import numpy as np
import pandas as pd
import pywt
from record import record

import jaxcart as jc


def denoise():
    from skimage.restoration import cycle_spin, denoise_wavelet

    methods = {
        "`fit_grid`": lambda y: jc.fit_grid(y).mean(),
        "wavelets": lambda y: cycle_spin(y, denoise_wavelet, max_shifts=7, workers=1),
    }
    found = {}
    for name in ("ascent", "camera", "aero"):
        f = getattr(pywt.data, name)().astype(float)
        f = (f - f.min()) / np.ptp(f)
        y = f + 0.1 * np.random.default_rng(0).normal(size=f.shape)
        errors = {method: np.mean((run(y) - f) ** 2) for method, run in methods.items()}
        found[name] = {method: f"{-10 * np.log10(error):.2f}" for method, error in errors.items()}
    record("photographs", pd.DataFrame(found).reset_index(names=""))


if __name__ == "__main__":
    denoise()
