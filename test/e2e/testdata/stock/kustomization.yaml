# The control: the same replicas, probes and webhooks, served by a stock manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
- ../strict

patches:
- target:
    kind: Deployment
  patch: |-
    - {op: replace, path: /spec/template/spec/containers/0/command, value: [/fixture]}
    - {op: replace, path: /spec/template/spec/containers/0/args, value: [stock]}
