apiVersion: v1
kind: ServiceAccount
metadata:
  name: notifier-account
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notifier
spec:
  template:
    spec:
      serviceAccountName: notifier-account
      containers:
      - name: operator
        image: dropin
      - name: proxy
        image: proxy
