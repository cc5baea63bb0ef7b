"""What the host and the node share. It ships in images: standard library only, Python 3.7."""
