# Scraping and alerts for the Prometheus Operator. ../overlays/prometheus installs
# them with the watchdog.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
- monitor.yaml
- rules.yaml
