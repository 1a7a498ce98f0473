"""The long-running process that watches live cameras."""
