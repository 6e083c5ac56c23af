apiVersion: v2
name: allclear
description: Tells you when a drain is really over, and how it knows
type: application
version: 0.1.0
kubeVersion: ">=1.27.0-0"
