"""Local tooling: a throwaway Postgres and provider stand-ins. Deployed functions never import it."""
