"""The operations console: pages that parse, call and render. They hold no rules and no SQL."""
