"""The connections that camloom makes itself: all of HTTP, and everything inside TLS.

FFmpeg cannot pin a certificate, forgets its TLS options from one connection to the next, and has other defaults in
each version. So it is never allowed to speak TLS. It reads from a gateway on loopback, which connects to the camera
and verifies each connection before a byte is sent on it.
"""
