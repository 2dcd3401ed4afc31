"""What the two sides say to each other, and how each knows the other."""
