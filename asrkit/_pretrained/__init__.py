"""Imports checkpoints from Hugging Face, with a folder for each family of models."""
