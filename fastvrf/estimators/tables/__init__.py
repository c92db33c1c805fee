"""The code that reads tables, tells what their columns hold, and turns them into features."""
