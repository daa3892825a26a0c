# The watchdog, parking in Secrets the reports that it cannot deliver in time.
# One overlay replaces another. To combine them, list their components in one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: lastcall-system

resources:
- ../../default

components:
- ../../components/watchdog-store
