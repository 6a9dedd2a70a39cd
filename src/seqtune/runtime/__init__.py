"""The hardware: devices, precision and random streams."""
