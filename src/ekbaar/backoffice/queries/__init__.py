"""What the console shows. It may read any table, writes none, and bounds what each statement reads."""
