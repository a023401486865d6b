"""Store bank statements, settlement reports and aggregators' API data, each line exactly once."""
