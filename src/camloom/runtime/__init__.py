"""What all operators share: borrowed arrays, results, argument checks, and the two kernel runtimes."""
