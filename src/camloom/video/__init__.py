"""From sources to decoded frames. Reader processes import this package, so this file imports nothing."""
