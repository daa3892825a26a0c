# Fields that hold the name of another object, and must follow it when an
# overlay changes the prefix or the namespace.
nameReference:
- kind: Namespace
  fieldSpecs:
  - kind: ValidatingWebhookConfiguration
    path: webhooks/namespaceSelector/matchExpressions/values
- kind: Secret
  fieldSpecs:
  - kind: Deployment
    path: spec/template/spec/containers/env/value
- kind: ValidatingWebhookConfiguration
  fieldSpecs:
  - kind: Deployment
    path: spec/template/spec/containers/env/value
  - kind: ClusterRole
    path: rules/resourceNames
