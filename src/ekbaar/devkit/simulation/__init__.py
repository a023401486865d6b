"""Weeks of trade against the real code, with everything going wrong that a seed can arrange."""
