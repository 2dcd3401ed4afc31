"""`client run`: one process talks to the vendor, and another opens the data."""
