"""Readers of users' images, tables, arrays and archives, and the writer of files of tensors."""
