"""What the passes hand to one another: expressions, stages, nests and programs."""
