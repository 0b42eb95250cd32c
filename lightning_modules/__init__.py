"""Recurrent cells, and the Lightning module that trains them."""
