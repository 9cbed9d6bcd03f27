"""Rollout collection and the PPO update, for one agent or many."""
