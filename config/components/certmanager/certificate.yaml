apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: lastcall-selfsigned-issuer
  namespace: system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: lastcall-serving-cert
  namespace: system
spec:
  dnsNames:
  - SERVICE.NAMESPACE.svc
  issuerRef:
    kind: Issuer
    name: lastcall-selfsigned-issuer
  secretName: lastcall-serving-cert
