"""Types of arrays that the layers share."""

import numpy as np
from jaxtyping import Array, Float

# What ``fit`` prepares and returns is NumPy, in float64. Under ``jit`` the same fields are JAX's.
AnyArray = Array | np.ndarray
Scalar = Float[Array, ""]
