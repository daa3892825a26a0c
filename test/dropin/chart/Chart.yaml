apiVersion: v2
name: notifier
description: The manifests of the operator in the folder above.
version: 0.1.0
