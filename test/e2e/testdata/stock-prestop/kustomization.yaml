# The control as a careful engineer would set it up: with a preStop sleep as long as lastcall's drain delay.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
- ../stock

patches:
- target:
    kind: Deployment
  patch: |-
    - {op: add, path: /spec/template/spec/containers/0/lifecycle, value: {preStop: {sleep: {seconds: 5}}}}
