# The shop's café, and what it needs.
---
apiVersion: v1
kind: ConfigMap
metadata: {name: notes}
data:
  text: |
    ---
    kind: Deployment
--- # The web server sleeps through its grace period.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
spec:
  template:
    spec:
      containers:
      - &app
        name: app
        lifecycle:
          preStop:
            exec:
              command: [sh, -c, "sleep 30 && server -s quit"]
      - <<: *app
        name: quick
        lifecycle: {}
---
---
apiVersion: v1
kind: List
items:
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db}
  spec:
    template:
      spec:
        terminationGracePeriodSeconds: 10
        containers:
        - name: db
          command: [/manager, --grace-period=60]
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: fine, namespace: shop}
  spec: {template: {spec: {containers: [{name: agent}]}}}
