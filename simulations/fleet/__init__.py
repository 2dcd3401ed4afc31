"""Whole fleets of clients, on Flower's simulation engine."""
