"""The handlers. Each parses, calls one service and renders; it holds no rule and no SQL. Paths are under /v1."""
