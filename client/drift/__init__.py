"""Learning one step of drift from snapshots, and preparing models for the steps to come."""
