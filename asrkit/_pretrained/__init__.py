"""Imports checkpoints from Hugging Face, with a file or folder for each family of models."""
