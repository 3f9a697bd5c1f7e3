"""The host side of ``fit``: checking, ordering and scaling in float64."""
