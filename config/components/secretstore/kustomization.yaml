# The permission that flush/secretstore needs. It fits any config/ that
# kubebuilder has scaffolded.
#
# RBAC cannot select by label, so this lets the manager read and delete EVERY
# Secret in its namespace, and obtain a token for any service account there.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- role.yaml
