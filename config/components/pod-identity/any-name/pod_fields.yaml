# Values for the replacements in kustomization.yaml. It is not part of the output.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pod-fields
  annotations:
    config.kubernetes.io/local-config: "true"
data:
  name: metadata.name
  namespace: metadata.namespace
