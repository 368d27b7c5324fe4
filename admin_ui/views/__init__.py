"""One module for each page or group of pages. Views read forms and render; `administration` makes the changes."""
