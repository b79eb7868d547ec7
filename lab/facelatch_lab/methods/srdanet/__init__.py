"""SRDANet: PCANet's two stages, hashing and histograms (Chan and others, 2015), with spectral regression."""
