"""What `facelatch bench` measures, and the galleries that it measures with."""
