# The watchdog, parking in Secrets the reports that it cannot deliver in time.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: lastcall-system

resources:
- ../../default

components:
- ../../components/secretstore

patches:
- target:
    kind: Deployment
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --store-namespace=$(POD_NAMESPACE)
