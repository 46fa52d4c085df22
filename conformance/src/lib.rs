//! Black-box tests and benchmarks that drive the tollkeep binary.
