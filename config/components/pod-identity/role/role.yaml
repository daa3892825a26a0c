apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: own-pod-role
  namespace: system
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: own-pod-rolebinding
  namespace: system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: own-pod-role
subjects:
- kind: ServiceAccount
  name: controller-manager
  namespace: system
