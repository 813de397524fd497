"""Writes a trained model as a bundle or a graph, and checks the result."""
