"""The one path from data to a posterior, which fit and studies share."""
