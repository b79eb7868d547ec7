"""From a picture to faces, their covered blocks and their feature maps."""
