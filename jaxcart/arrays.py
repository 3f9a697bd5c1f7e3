"""The type of arrays that serve both on the host and in traced code."""

import numpy as np
from jaxtyping import Array

# What ``fit`` prepares and returns is NumPy, in float64. Under ``jit`` the same fields are JAX's.
AnyArray = Array | np.ndarray
