"""The plain NumPy statement of rounding and of an update. It defines the bits."""
