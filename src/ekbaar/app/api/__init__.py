"""The HTTP API. `routes` holds the handlers, and `server` says what a request passes through on its way to one."""
