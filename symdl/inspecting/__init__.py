"""Ways to look at graphs, at functions and at the machine that runs them."""
