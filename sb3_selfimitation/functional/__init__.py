"""Stateless maths."""
