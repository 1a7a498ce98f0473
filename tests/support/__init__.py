"""Real parts for the tests to use: videos, servers and the command line."""
