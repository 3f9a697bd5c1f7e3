"""Denoises photographs beside scikit-image: python benchmarks/surfaces.py."""

import resource
import time

import numpy as np
import pywt

import jaxcart as jc


def denoise():
    from skimage.restoration import cycle_spin, denoise_wavelet

    methods = {
        "jaxcart": lambda y: jc.fit_grid(y).mean(),
        "wavelets": lambda y: cycle_spin(y, denoise_wavelet, max_shifts=3, workers=1),
    }
    jc.fit_grid(np.zeros((512, 512))).mean()
    for name in ("ascent", "camera", "aero"):
        f = getattr(pywt.data, name)().astype(float)
        f = (f - f.min()) / np.ptp(f)
        y = f + 0.1 * np.random.default_rng(0).normal(size=f.shape)
        for method, run in methods.items():
            start = time.process_time()
            psnr = -10 * np.log10(np.mean((run(y) - f) ** 2))
            print(f"{name:7} {method:9} {psnr:.2f} dB {time.process_time() - start:.2f} CPU s")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB")


if __name__ == "__main__":
    denoise()
