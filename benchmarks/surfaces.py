"""Measures the exact models of surfaces: python benchmarks/surfaces.py {denoise,coverage}.

``denoise`` needs scikit-image.
"""

import argparse
import resource
import time

import numpy as np
import pywt

import jaxcart as jc

SURFACES = {
    "smooth": lambda u, v, *w: np.sin(2 * np.pi * u) * np.cos(2 * np.pi * v) + sum(w),
    "disc": lambda u, v, *w: 1.0 * (np.linalg.norm([u - 0.5, v - 0.45, *w], axis=0) < 0.3),
    "ridge": lambda u, v, *w: np.exp(-(((u - 0.8 * v - 0.1) / 0.05) ** 2) / 2),
}
NOISES = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "t3": lambda rng, shape: rng.standard_t(3, shape),
}


def denoise(_):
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


def coverage(options):
    rng = np.random.default_rng(0)
    designs = {
        "64 x 64": lambda: (np.indices((64, 64)) + 1) / 64,
        "2000 in 2-D": lambda: rng.random((2, 2000)),
        "200 in 2-D": lambda: rng.random((2, 200)),
    }
    if options.three_dimensions:
        designs = {"1000 in 3-D": lambda: rng.random((3, 1000))}
    noise = NOISES[options.noise]
    for design, draw in designs.items():
        for name, surface in SURFACES.items():
            results = []
            for _ in range(options.replicates):
                x = draw()
                f = surface(*x)
                f *= 3 / f.std()
                y = f + noise(rng, f.shape)
                fit = jc.fit_grid(y) if y.ndim > 1 else jc.fit(x.T, y, model=jc.SurfaceCART())
                band = fit.band()
                results.append(
                    [band.contains(f), band.width.mean(), np.mean((band.center - f) ** 2)]
                )
            covered, width, error = np.mean(results, axis=0)
            line = f"coverage {covered:.2f} width {width:.2f} RMSE {error**0.5:.2f}"
            print(f"{design:12} {name:7} {line}", flush=True)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (denoise, coverage)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--replicates", type=int, default=100)
    parser.add_argument("--noise", choices=NOISES, default="gaussian")
    parser.add_argument("--three-dimensions", action="store_true")
    arguments = parser.parse_args()
    studies[arguments.study](arguments)
