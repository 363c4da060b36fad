"""The codecs and kernels alone, on data that is already in memory."""
