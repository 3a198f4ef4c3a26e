"""Transactional email for apps on Postgres: at least once, duplicates rare and named."""
