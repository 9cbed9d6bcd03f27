"""What the agent has seen: steps, episodes and their features."""
