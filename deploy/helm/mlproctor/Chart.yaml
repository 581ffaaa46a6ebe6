apiVersion: v2
name: mlproctor
description: Examines ML research agents and produces scores that anyone can check
type: application
version: 0.2.0
appVersion: "0.2.0"
# A worker's engine is a native sidecar, which stays up while the worker drains.
kubeVersion: ">=1.29.0-0"
