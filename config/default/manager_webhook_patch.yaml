# Serves the webhook with a certificate that the operator issues itself. kustomize
# adds its prefix to these two names; see ../webhook/kustomizeconfig.yaml.
- op: add
  path: /spec/template/spec/containers/0/env/-
  value:
    name: WEBHOOK_CERT_SECRET
    value: webhook-server-cert
- op: add
  path: /spec/template/spec/containers/0/env/-
  value:
    name: WEBHOOK_CONFIGURATION
    value: validating-webhook-configuration
- op: add
  path: /spec/template/spec/containers/0/ports/-
  value:
    name: webhook-server
    containerPort: 9443
