"""Cases: problems that need a person. One queue holds those of every domain."""
