"""What a reader process and its parent say to each other, and the socket that carries it."""
