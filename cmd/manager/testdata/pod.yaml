# A Deployment's Pod with a mesh proxy. The API server adds its managed fields.
metadata:
  labels:
    app.kubernetes.io/name: checkout
    app.kubernetes.io/instance: checkout-production
    app.kubernetes.io/version: v2.14.3
    app.kubernetes.io/part-of: shop
    pod-template-hash: 7d9c6b5f4
  annotations:
    checksum/config: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
    kubectl.kubernetes.io/restartedAt: "2027-01-06T08:00:00Z"
    prometheus.io/scrape: "true"
    prometheus.io/port: "8080"
  ownerReferences:
  - {apiVersion: apps/v1, kind: ReplicaSet, name: checkout-7d9c6b5f4, uid: 6f1c1d1e-58b0-4a55-9a43-0d6a1d3f8c21, controller: true}
spec:
  nodeName: node
  serviceAccountName: checkout
  securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
  containers:
  - name: app
    image: example.com/shop/checkout:v2.14.3
    args: [--config=/etc/app/config.yaml, --log-format=json, --listen=:8080]
    env:
    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: API_KEY, valueFrom: {secretKeyRef: {name: checkout-credentials, key: app}}}
    - {name: APP_UPSTREAM_0_URL, value: "https://upstream-0.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_1_URL, value: "https://upstream-1.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_2_URL, value: "https://upstream-2.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_3_URL, value: "https://upstream-3.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_4_URL, value: "https://upstream-4.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_5_URL, value: "https://upstream-5.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_6_URL, value: "https://upstream-6.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_7_URL, value: "https://upstream-7.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_8_URL, value: "https://upstream-8.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_9_URL, value: "https://upstream-9.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_10_URL, value: "https://upstream-10.shop.svc.cluster.local:8443/api/v2"}
    - {name: APP_UPSTREAM_11_URL, value: "https://upstream-11.shop.svc.cluster.local:8443/api/v2"}
    ports:
    - {name: app-http, containerPort: 8080}
    resources:
      limits: {cpu: "1", memory: 512Mi}
      requests: {cpu: 100m, memory: 256Mi}
    livenessProbe: {httpGet: {path: /healthz, port: 8080}}
    readinessProbe: {httpGet: {path: /readyz, port: 8080}}
    securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
    volumeMounts:
    - {name: config, mountPath: /etc/app, readOnly: true}
    - {name: scratch, mountPath: /tmp}
    - {name: kube-api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  - name: proxy
    image: example.com/mesh/proxy:v1.28.0
    args: [--config=/etc/proxy/config.yaml, --log-format=json, --listen=:15001]
    env:
    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: API_KEY, valueFrom: {secretKeyRef: {name: checkout-credentials, key: proxy}}}
    - {name: PROXY_UPSTREAM_0_URL, value: "https://upstream-0.shop.svc.cluster.local:8443/api/v2"}
    - {name: PROXY_UPSTREAM_1_URL, value: "https://upstream-1.shop.svc.cluster.local:8443/api/v2"}
    - {name: PROXY_UPSTREAM_2_URL, value: "https://upstream-2.shop.svc.cluster.local:8443/api/v2"}
    - {name: PROXY_UPSTREAM_3_URL, value: "https://upstream-3.shop.svc.cluster.local:8443/api/v2"}
    - {name: PROXY_UPSTREAM_4_URL, value: "https://upstream-4.shop.svc.cluster.local:8443/api/v2"}
    - {name: PROXY_UPSTREAM_5_URL, value: "https://upstream-5.shop.svc.cluster.local:8443/api/v2"}
    - {name: PROXY_UPSTREAM_6_URL, value: "https://upstream-6.shop.svc.cluster.local:8443/api/v2"}
    - {name: PROXY_UPSTREAM_7_URL, value: "https://upstream-7.shop.svc.cluster.local:8443/api/v2"}
    ports:
    - {name: proxy-http, containerPort: 15001}
    resources:
      limits: {cpu: "1", memory: 512Mi}
      requests: {cpu: 100m, memory: 256Mi}
    livenessProbe: {httpGet: {path: /healthz, port: 15001}}
    readinessProbe: {httpGet: {path: /readyz, port: 15001}}
    securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
    volumeMounts:
    - {name: config, mountPath: /etc/proxy, readOnly: true}
    - {name: scratch, mountPath: /tmp}
    - {name: kube-api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
  volumes:
  - {name: config, configMap: {name: checkout}}
  - {name: scratch, emptyDir: {}}
  - name: kube-api-access
    projected:
      sources:
      - serviceAccountToken: {path: token, expirationSeconds: 3607}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
status:
  phase: Running
  qosClass: Burstable
  hostIP: 192.0.2.1
  podIP: 198.51.100.7
  startTime: "2027-01-06T08:00:00Z"
  conditions:
  - {type: PodScheduled, status: "True", lastTransitionTime: "2027-01-06T08:00:00Z"}
  - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: "2027-01-06T08:00:00Z"}
  - {type: Initialized, status: "True", lastTransitionTime: "2027-01-06T08:00:00Z"}
  - {type: ContainersReady, status: "True", lastTransitionTime: "2027-01-06T08:00:00Z"}
  - {type: Ready, status: "True", lastTransitionTime: "2027-01-06T08:00:00Z"}
  containerStatuses:
  - name: app
    image: example.com/shop/checkout:v2.14.3
    imageID: example.com/shop/checkout:v2.14.3@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
    containerID: containerd://0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
    ready: true
    started: true
    restartCount: 0
    state: {running: {startedAt: "2027-01-06T08:00:00Z"}}
  - name: proxy
    image: example.com/mesh/proxy:v1.28.0
    imageID: example.com/mesh/proxy:v1.28.0@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
    containerID: containerd://0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
    ready: true
    started: true
    restartCount: 0
    state: {running: {startedAt: "2027-01-06T08:00:00Z"}}
