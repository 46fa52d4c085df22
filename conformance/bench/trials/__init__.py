"""The parts of `faults`."""
