"""The operations, each with its forward beside its backward. They import only the core."""
