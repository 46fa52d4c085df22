//! Tollkeep on Kubernetes.
