"""Turns the results of remul-load into a page."""
