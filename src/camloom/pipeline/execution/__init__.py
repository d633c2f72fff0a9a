"""The threads that run batches, and the stages that each batch goes through."""
