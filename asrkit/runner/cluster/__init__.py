"""The processes and devices that a run trains on."""
