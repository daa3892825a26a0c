apiVersion: apps/v1
kind: Deployment
metadata:
  name: controller-manager
  namespace: system
spec:
  template:
    spec:
      containers:
      - name: manager
        env:
        - name: WEBHOOK_CERT_SECRET
          $patch: delete
        - name: WEBHOOK_CONFIGURATION
          $patch: delete
        volumeMounts:
        - name: webhook-certs
          mountPath: /etc/webhook-certs
          readOnly: true
      volumes:
      - name: webhook-certs
        secret:
          secretName: lastcall-serving-cert
