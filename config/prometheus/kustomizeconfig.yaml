# Fields that hold the name of another object, and must follow it when an
# overlay changes the prefix.
nameReference:
- kind: Secret
  fieldSpecs:
  - kind: ServiceMonitor
    path: spec/endpoints/authorization/credentials/name
- kind: ServiceAccount
  fieldSpecs:
  - kind: Secret
    path: metadata/annotations/kubernetes.io\/service-account.name
