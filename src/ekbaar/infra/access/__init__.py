"""Who may call us, and to do what."""
