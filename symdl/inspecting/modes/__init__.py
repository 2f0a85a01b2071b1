"""Ways of running a function that check or measure it."""
