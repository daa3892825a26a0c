apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: lastcall-system
namePrefix: lastcall-

labels:
- pairs:
    app.kubernetes.io/name: lastcall
    app.kubernetes.io/managed-by: kustomize

resources:
- ../rbac
- ../manager
- ../webhook
- metrics_service.yaml

components:
- ../components/pod-identity

patches:
- path: manager_webhook_patch.yaml
  target:
    kind: Deployment
