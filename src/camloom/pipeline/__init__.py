"""Many cameras through one model."""
