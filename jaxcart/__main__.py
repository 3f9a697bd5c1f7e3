"""``python -m jaxcart``: fit a built-in signal, report on the band, and draw it."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

import jaxcart as jc


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m jaxcart",
        description="Fit a built-in signal of sd 3 under noise of sd 1, and draw the 95% band.",
    )
    parser.add_argument("signal", nargs="?", default="doppler", choices=jc.signals.SUITE)
    parser.add_argument("-n", type=int, default=1024, help="the number of points (1024)")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the noise (0)")
    parser.add_argument("--output", default="jaxcart.png", help="the figure (jaxcart.png)")
    options = parser.parse_args(arguments)
    if not 4 <= options.n <= 2**20:
        parser.error(f"-n must lie between 4 and {2**20}")

    x = np.arange(1, options.n + 1) / options.n
    truth = jc.signals.on_grid(options.signal, options.n)
    fit = jc.fit(x, truth + np.random.default_rng(options.seed).standard_normal(options.n))
    band = fit.band(0.95)
    band.plot(truth=truth, labels=("x", options.signal))
    plt.savefig(options.output, dpi=120)

    print(fit)
    print(f"RMSE: {np.sqrt(np.mean((fit.mean() - truth) ** 2)):.3f}")
    print(f"mean width of the 95% band: {band.width.mean():.3f}")
    print(f"covered the whole curve: {'yes' if band.contains(truth) else 'no'}")
    print(f"figure: {options.output}")


if __name__ == "__main__":
    main()
