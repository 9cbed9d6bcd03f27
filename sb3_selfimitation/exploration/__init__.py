"""Rewards for going where the agent has not been."""
