"""Small .onnx models, built here, against ONNX Runtime."""
