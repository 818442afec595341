"""An ONNX file in, the report out."""
