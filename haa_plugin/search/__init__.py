"""A persistent gallery: storage, in-memory indexes, ingestion and search. It works on NumPy arrays, without torch."""
