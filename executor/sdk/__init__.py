"""The names that tool authors use, and the conversion between Python values and JSON. It never imports Django."""
