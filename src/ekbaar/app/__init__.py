"""What runs: the API, the pages, the command line and the worker. Each parses, calls a domain, and renders."""
