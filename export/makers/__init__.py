"""Reads networks and faces in the forms that their makers publish, with no PyTorch."""
