# Lets lastcall read the grace period from its own Pod. It fits any config/
# that kubebuilder has scaffolded.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- role.yaml

patches:
- path: manager_patch.yaml
