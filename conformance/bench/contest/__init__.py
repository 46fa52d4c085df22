"""The parts of the `peers` benchmark."""
