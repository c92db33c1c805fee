"""What earlier releases stored, and how it is read today. Each kind has a file.

Any layer may import these files, so they import none: they take and return plain data.
"""
