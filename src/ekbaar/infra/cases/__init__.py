"""What needs a person: one queue, for every domain."""
