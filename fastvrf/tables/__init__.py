"""Users' tables: read, typed once, and turned into features and labels."""
