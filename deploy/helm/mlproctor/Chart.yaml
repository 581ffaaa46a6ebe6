apiVersion: v2
name: mlproctor
description: Examines ML research agents and produces scores that anyone can check
type: application
version: 0.2.0
appVersion: "0.2.0"
# For a pod's own requests and limits, which hold a hosted agent and its jobs to one tier together.
kubeVersion: ">=1.34.0-0"
