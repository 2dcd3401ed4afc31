"""Transformers that are networks: DoTra (Schneider, IJCNN 2022), and its CycleGAN baseline."""
