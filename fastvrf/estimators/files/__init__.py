"""What the commands for own data read, do and write."""
