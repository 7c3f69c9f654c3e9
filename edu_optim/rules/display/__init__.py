"""A rule for people to read: as LaTeX, and as plain text."""
