"""The suite's own envs, and adapters for those of other packages."""
