"""Read models for the console and reports. They may read any table, write none, and bound what a statement reads."""
