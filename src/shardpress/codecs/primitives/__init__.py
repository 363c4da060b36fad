"""Device functions that all codecs share, and the CRC-32."""
