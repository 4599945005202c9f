"""Model file formats, migrations and downloads."""
