"""Clips, cut from a camera's own packets in its reader process, where they cost the pipeline nothing."""
