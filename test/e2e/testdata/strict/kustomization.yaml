# The shipped manifests with the Secret store, and webhooks that fail closed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
- ../../../../config/overlays/secretstore

patches:
- target:
    kind: ValidatingWebhookConfiguration
  patch: |-
    - {op: replace, path: /webhooks/0/failurePolicy, value: Fail}
    - {op: replace, path: /webhooks/1/failurePolicy, value: Fail}
    - {op: replace, path: /webhooks/2/failurePolicy, value: Fail}
