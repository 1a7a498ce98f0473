"""Evidence export: a ZIP archive of events that is verifiable without Shiftwatch."""
