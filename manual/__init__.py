"""Builds the manual: its reference from the code, and its site with MkDocs. `./run docs` does both."""
