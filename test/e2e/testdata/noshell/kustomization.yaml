# A preStop hook that is often copied, in an image that has no shell to run it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
- ../strict

patches:
- target:
    kind: Deployment
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/lifecycle
      value: {preStop: {exec: {command: [sh, -c, sleep 5]}}}
