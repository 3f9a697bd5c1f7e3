"""Draws plain arrays. Import these modules with ``lazy``: they load matplotlib."""
