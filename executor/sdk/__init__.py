"""What a tool's author writes against, and the conversion between Python values and JSON. It never imports Django."""
