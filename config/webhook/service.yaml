apiVersion: v1
kind: Service
metadata:
  name: webhook-service
  namespace: system
spec:
  selector:
    app.kubernetes.io/name: lastcall
    control-plane: controller-manager
  ports:
  - port: 443
    targetPort: webhook-server
