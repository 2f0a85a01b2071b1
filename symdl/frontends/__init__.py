"""Tables between other libraries' operations and symdl's public functions."""
