import numpy as np

from jaxcart.pools.site_effects import SiteEffects


def test_a_heavy_site_whose_leverage_is_overstated_is_no_evidence_of_effects():
    precision = np.append(np.full(200, 3.0), 700.0)
    residuals = np.random.default_rng(0).normal(size=201) / np.sqrt(precision)
    residuals[-1] = 700**-0.5
    leverage = np.append(np.full(200, 0.02), 1.0)
    assert SiteEffects.fit(residuals, precision, leverage, 1300.0).log_evidence < 0
