"""The SQLite database of events, frames and coverage."""
