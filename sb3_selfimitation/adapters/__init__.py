"""Adapters hand the rewards of sources to SB3's buffers."""
