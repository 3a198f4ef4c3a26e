"""Counts lost and duplicated mail while processes, the database and the provider fail. Run it with `make chaos`."""
