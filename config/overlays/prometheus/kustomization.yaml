# The watchdog, with a ServiceMonitor and alert rules for the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: lastcall-system

resources:
- ../../default
- ../../prometheus
