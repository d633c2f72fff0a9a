"""The pictures that the server gives: thumbnails, live video, and the first of a camera that is tried."""
