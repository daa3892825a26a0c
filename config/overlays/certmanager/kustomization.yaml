# The watchdog, with a webhook certificate from cert-manager.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: lastcall-system

resources:
- ../../default

components:
- ../../components/certmanager
