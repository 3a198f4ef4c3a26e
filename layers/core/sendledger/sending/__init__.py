"""The sender and reconcile passes."""
