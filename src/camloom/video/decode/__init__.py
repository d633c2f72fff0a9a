"""From a reader's packets to numbered frames in the batcher. Python sees only what is rare, and software decoding."""
