"""Work that reads across the domains, and writes only through them."""
