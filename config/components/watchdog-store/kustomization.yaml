# Makes the watchdog save its waiting reports in Secrets. Add it to an overlay of
# config/default that sets the namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

components:
- ../secretstore

patches:
- target:
    kind: Deployment
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --store-namespace=$(POD_NAMESPACE)
