apiVersion: v1
kind: ServiceAccount
metadata:
  name: shop-notifier-account
  namespace: shop
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: shop-own-pod-role
  namespace: shop
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: shop-own-pod-rolebinding
  namespace: shop
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: shop-own-pod-role
subjects:
- kind: ServiceAccount
  name: shop-notifier-account
  namespace: shop
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-notifier
  namespace: shop
spec:
  template:
    spec:
      containers:
      - env:
        - name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
        - name: CONTAINER_NAME
          value: operator
        image: dropin
        name: operator
      - image: proxy
        name: proxy
      serviceAccountName: shop-notifier-account
