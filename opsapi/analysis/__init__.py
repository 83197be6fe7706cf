"""Finding out why results differ: compare, diagnose, evaluate, export."""
