"""The HTTP API. A handler parses, calls one service and renders; it holds no rule and no SQL.

`server` says what a request passes through on its way there.
"""
