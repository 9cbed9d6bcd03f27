"""Files, strict loading of state, and migrations."""
