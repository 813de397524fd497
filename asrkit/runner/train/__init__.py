"""The trainer job."""
