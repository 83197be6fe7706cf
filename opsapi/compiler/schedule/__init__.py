"""From a graph to loops: what is stored, what shares loops, and in which order."""
