# Takes the webhook's certificate from cert-manager, and takes away the
# operator's permission to issue one. Add it to an overlay of config/default.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- certificate.yaml

patches:
- path: manager_patch.yaml
- target:
    kind: Deployment
  patch: |-
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --webhook-cert-path=/etc/webhook-certs
- target:
    kind: ValidatingWebhookConfiguration
  patch: |-
    - op: add
      path: /metadata/annotations
      value:
        cert-manager.io/inject-ca-from: NAMESPACE/lastcall-serving-cert
- target:
    name: webhook-(server-cert|(cert|ca)-role(binding)?)
  patch: |-
    $patch: delete
    apiVersion: v1
    kind: Any
    metadata:
      name: any

replacements:
- source: {kind: Service, name: webhook-service, fieldPath: metadata.name}
  targets:
  - select: {kind: Certificate}
    fieldPaths: [spec.dnsNames.0]
    options: {delimiter: ., index: 0}
- source: {kind: Service, name: webhook-service, fieldPath: metadata.namespace}
  targets:
  - select: {kind: Certificate}
    fieldPaths: [spec.dnsNames.0]
    options: {delimiter: ., index: 1}
  - select: {kind: ValidatingWebhookConfiguration}
    fieldPaths: ["metadata.annotations.[cert-manager.io/inject-ca-from]"]
    options: {delimiter: /, index: 0}
