"""Where members' addresses live."""
