"""Tables as people download and re-save them, read as rows of text, and the values in their cells."""
