"""Move late rewards to the steps that earned them."""
