"""For pipelines that stay on DeepStream or GStreamer."""
