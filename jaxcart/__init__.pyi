from . import signals as signals
from .bands.band import Band as Band
from .posterior import Posterior as Posterior
