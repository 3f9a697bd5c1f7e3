"""Wavelet transforms, polynomials and the pinball matrix. Nothing here sees data."""
