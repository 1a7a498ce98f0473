"""The review page and the REST API."""
