"""Running totals of attempts and money, which no capture waits for and which are exact when read."""
