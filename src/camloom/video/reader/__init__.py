"""The reader process, which demuxes several cameras and passes their packets to its parent in bulk.

Demuxing in the parent would cost it GIL hand-offs for every packet, and a hang or crash in FFmpeg would end it.
"""
