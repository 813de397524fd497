"""Writes a model as the files that one of sherpa-onnx's loaders takes."""
