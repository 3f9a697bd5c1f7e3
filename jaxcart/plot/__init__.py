"""Draws plain arrays. Import these modules inside ``plot`` methods: they load matplotlib."""
