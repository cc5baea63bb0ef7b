"""Building: stack -> lock -> root tree -> packed image -> verified image."""
