"""Makes a verified image of a resolution. Start at `build`: pack, lay out, write, verify."""
