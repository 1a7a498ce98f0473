"""The YAML configuration: its schema, its loader, and the merging of stored settings.

A validator's error message never quotes its input: a typo can put a password in any field.
"""
