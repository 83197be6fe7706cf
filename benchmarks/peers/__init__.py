"""The same work in torch, LiteRT and ONNX Runtime."""
