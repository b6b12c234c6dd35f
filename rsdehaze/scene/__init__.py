"""What a scene is: its grid, bands, radiometry and valid pixels. No files and no torch."""
