# Adds scraping and alerts for the Prometheus Operator. Add it to an overlay of
# config/default that sets the namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- ../../prometheus
