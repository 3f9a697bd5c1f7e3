"""What the peers are timed on. Each case takes a size and returns the call to time.

A call that returns an int or a float has done that many units of work, such as steps.
"""

import data
import numpy as np


def _stochtree(n, **options):
    from stochtree import BARTModel

    x, y = data.curve(n)
    model = BARTModel()
    model.sample(x[:, None], y, **options)
    return model


def _bartz(x, y, **options):
    import bartz
    import jax

    options = {"num_chains": None, "printevery": None, "pbar": False} | options
    return jax.block_until_ready(bartz.Bart(np.float32(x.T), np.float32(y), **options))


def stochtree_default(n):
    return lambda: _stochtree(n)


def stochtree_steps(n):
    def steps():
        _stochtree(n, num_gfr=0, num_burnin=5000, num_mcmc=1, mean_forest_params={"num_trees": 1})
        return 5001

    return steps


def stochtree_effective_draws(n):
    from jaxcart.diagnostics import effective_sample_size

    options = {"num_gfr": 0, "num_burnin": 500, "num_mcmc": 2000}
    options |= {"mean_forest_params": {"num_trees": 1}}
    options |= {"general_params": {"num_chains": 4, "random_seed": 0}}
    draws = _stochtree(n, **options).y_hat_train.T.reshape(4, -1, n)
    worst = float(effective_sample_size(draws).min())
    return lambda: _stochtree(n, **options) and worst


def bartz_forest(n):
    x, y = data.curve(n)
    return lambda: _bartz(x[:, None], y, n_burn=250, n_save=250).predict("train")


def bartz_300_steps(n):
    x, y = data.curve(n)
    return lambda: _bartz(x[:, None], y, num_trees=1, n_burn=299, n_save=1)


def _bartz_steps(x, y, steps):
    def run():
        _bartz(x, y, num_trees=1, n_burn=steps - 1, n_save=1)
        return steps

    return run


def bartz_steps(n):
    x, y = data.curve(n)
    return _bartz_steps(x[:, None], y, 10_000)


def bartz_table_steps(n):
    return _bartz_steps(*data.table(n), 3000)


def pywavelets_haar(n):
    import pywt

    _, y = data.curve(n)
    return lambda: pywt.waverec(pywt.wavedec(y, "haar"), "haar")


def scikit_image_cycle_spin(side):
    from skimage.restoration import cycle_spin, denoise_wavelet

    y = data.image(side)
    return lambda: cycle_spin(y, denoise_wavelet, max_shifts=7)


def ruptures_kernel(n):
    from ruptures import KernelCPD

    _, y = data.curve(n)
    return lambda: KernelCPD("linear").fit_predict(y, pen=3 * np.log(n))


CASES = {
    stochtree_default: [1024],
    stochtree_steps: [1024, 16_384],
    stochtree_effective_draws: [1024],
    bartz_forest: [1024],
    bartz_300_steps: [2**20],
    bartz_steps: [1024, 16_384],
    bartz_table_steps: [100_000],
    pywavelets_haar: [2**20],
    scikit_image_cycle_spin: [506],
    ruptures_kernel: [2000, 100_000],
}
