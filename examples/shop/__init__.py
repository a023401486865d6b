"""A small shop that takes its payments through Ekbaar's public API."""
