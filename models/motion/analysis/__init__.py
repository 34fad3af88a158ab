"""From tracks to a kind of motion and its parameters. A kind is a subclass of `Dynamics`, listed in `selection`."""
