apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leader-election-role
  namespace: system
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create] # cannot be limited by name
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [lastcall-watchdog]
  verbs: [get, update, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
