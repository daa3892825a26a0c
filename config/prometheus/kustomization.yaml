# Scraping and alerts for the Prometheus Operator. ../components/prometheus adds
# them to the watchdog.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
- monitor.yaml
- rules.yaml
- scraper.yaml

configurations:
- kustomizeconfig.yaml
