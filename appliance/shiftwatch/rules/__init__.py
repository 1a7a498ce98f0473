"""Rules over tracks. They need no baseline, and fire every time that their condition holds."""
