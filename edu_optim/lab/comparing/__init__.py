"""Running optimizers side by side, and tuning them."""
