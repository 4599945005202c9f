"""Reading and writing images, tables and other files."""
