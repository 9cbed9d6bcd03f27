"""Many small tasks, on which our algorithms are compared with the stock ones. docs/suite.md has the method."""
