"""From a table's file to its cells, with every row accounted for."""
