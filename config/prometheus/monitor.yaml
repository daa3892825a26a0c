apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: lastcall-metrics-monitor
  namespace: system
  labels:
    app.kubernetes.io/name: lastcall
    control-plane: controller-manager
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: lastcall
      control-plane: controller-manager
  endpoints:
  - port: https
    path: /metrics
    scheme: https
    # The watchdog's "namespace" label names the workload's namespace. Without this,
    # Prometheus would replace it with the watchdog's own.
    honorLabels: true
    authorization:
      credentials:
        name: lastcall-metrics-token
        key: token
    tlsConfig:
      # The metrics server signs its own certificate. If you give it one with
      # --metrics-cert-path, set ca and serverName here instead.
      insecureSkipVerify: true
