"""Model files, to and from networks."""
