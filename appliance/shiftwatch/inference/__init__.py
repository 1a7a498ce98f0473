"""Model bundles, and the backends that run their step graphs."""
