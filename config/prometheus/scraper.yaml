# The identity with which Prometheus reads the watchdog's metrics. It may do nothing else.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: lastcall-metrics-scraper
  namespace: system
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: lastcall-metrics-token
  namespace: system
  annotations:
    kubernetes.io/service-account.name: lastcall-metrics-scraper
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastcall-metrics-scraper
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lastcall-metrics-reader
subjects:
- kind: ServiceAccount
  name: lastcall-metrics-scraper
  namespace: system
