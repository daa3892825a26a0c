apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: secretstore-role
  namespace: system
rules:
- apiGroups: [""]
  resources: [secrets]
  verbs: [create, delete, get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: secretstore-rolebinding
  namespace: system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: secretstore-role
subjects:
- kind: ServiceAccount
  name: controller-manager
  namespace: system
