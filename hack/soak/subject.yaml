# The operator under test. cluster.go fills in the fields in double braces.
apiVersion: v1
kind: Namespace
metadata: {name: soak}
---
apiVersion: v1
kind: Namespace
metadata: {name: soak-traffic}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: subject, namespace: soak}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: soak}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [secrets], verbs: [create, delete, get, list]}
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, list, update, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: soak}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: soak}
subjects: [{kind: ServiceAccount, name: subject, namespace: soak}]
---
# The controller needs an object to reconcile.
apiVersion: v1
kind: ConfigMap
metadata: {name: work, namespace: soak}
---
apiVersion: v1
kind: Secret
metadata: {name: certs, namespace: soak}
data: {tls.crt: "{{.Cert}}", tls.key: "{{.Key}}"}
---
apiVersion: v1
kind: Service
metadata: {name: subject, namespace: soak}
spec:
  clusterIP: "{{.ServiceIP}}"
  selector: {app: subject}
  ports:
  - {name: webhook, port: 443, targetPort: 9443}
  - {name: http, port: 8443}
  - {name: grpc, port: 9090}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: soak}
webhooks:
- name: soak.lastcall-k8s.github.io
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Fail
  clientConfig:
    caBundle: "{{.Cert}}"
    service: {name: subject, namespace: soak, path: /validate}
  namespaceSelector:
    matchLabels: {kubernetes.io/metadata.name: soak-traffic}
  rules: [{apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: subject, namespace: soak}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: subject}
  template:
    metadata:
      labels: {app: subject}
    spec:
      terminationGracePeriodSeconds: 10
      serviceAccountName: subject
      containers:
      - name: subject
        image: e2e.test/soak:e2e
        imagePullPolicy: Never
        args: [-subject]
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
          periodSeconds: 1
          timeoutSeconds: 5
        resources:
          requests: {cpu: 250m}
          limits: {memory: 128Mi}
        securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true}
        volumeMounts:
        - {name: certs, mountPath: /certs, readOnly: true}
        - {name: evidence, mountPath: /evidence}
      volumes:
      - {name: certs, secret: {secretName: certs}}
      - {name: evidence, hostPath: {path: "{{.PodLogs}}", type: Directory}}
