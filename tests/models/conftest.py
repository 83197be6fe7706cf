from importlib.util import find_spec

# These tests write their models with LiteRT's bindings.
collect_ignore_glob = [] if find_spec("ai_edge_litert") else ["test_*.py"]
