# The pod-identity component for a project that does not use kubebuilder's names.
# The kustomization must set a namespace and hold exactly one Deployment. That
# Deployment must set serviceAccountName, and its first container is the operator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- ../role
- pod_fields.yaml

# A subject without a namespace is in the namespace of its RoleBinding.
patches:
- target: {kind: RoleBinding, name: own-pod-rolebinding}
  patch: |
    - op: remove
      path: /subjects/0/namespace

# A patch would have to know the container's name, so these copy the values instead.
replacements:
- source: {kind: Deployment, fieldPath: spec.template.spec.serviceAccountName}
  targets:
  - select: {kind: RoleBinding, name: own-pod-rolebinding}
    fieldPaths: [subjects.0.name]
- source: {kind: ConfigMap, name: pod-fields, fieldPath: data.name}
  targets:
  - select: {kind: Deployment}
    fieldPaths: ['spec.template.spec.containers.0.env.[name=POD_NAME].valueFrom.fieldRef.fieldPath']
    options: {create: true}
- source: {kind: ConfigMap, name: pod-fields, fieldPath: data.namespace}
  targets:
  - select: {kind: Deployment}
    fieldPaths: ['spec.template.spec.containers.0.env.[name=POD_NAMESPACE].valueFrom.fieldRef.fieldPath']
    options: {create: true}
- source: {kind: Deployment, fieldPath: spec.template.spec.containers.0.name}
  targets:
  - select: {kind: Deployment}
    fieldPaths: ['spec.template.spec.containers.0.env.[name=CONTAINER_NAME].value']
    options: {create: true}
