"""Settings, errors and deadlines, which every other package uses. A sandbox worker imports this package."""
