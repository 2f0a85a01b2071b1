"""The passes that every target shares."""
