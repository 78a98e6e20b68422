"""Domains: reading them, naming them, and preparing their rows."""
