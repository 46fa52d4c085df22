apiVersion: v2
name: tollkeep
description: The only way out of a pod, with grants, brokered secrets and an audit log
type: application
version: 0.1.0
appVersion: 0.1.0
# Admission policies and match conditions are stable from here on, and native sidecars are on.
kubeVersion: ">=1.30.0-0"
