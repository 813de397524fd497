"""Runs the parts of an ONNX export under asrkit's searches, without TensorFlow."""
