"""68 landmarks by regressing local binary features (Ren, Cao, Wei and Sun, CVPR 2014)."""
