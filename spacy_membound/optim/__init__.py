"""Sparse gradients and Adam, with the buffers and threads that they run on."""
