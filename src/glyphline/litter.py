"""The files that desktops leave in any folder that they show."""

DESKTOP_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
