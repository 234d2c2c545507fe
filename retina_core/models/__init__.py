"""The bundled ONNX models, their model cards and the loader."""
