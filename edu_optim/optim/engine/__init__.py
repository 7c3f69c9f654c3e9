"""The inside of an optimizer: groups, state and snapshots, joined to the step on plain arrays.

It is kept apart from the public classes so that no name in a user's subclass can collide with it.
"""
