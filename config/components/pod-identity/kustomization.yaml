# Lets lastcall read the grace period from its own Pod. It expects kubebuilder's
# names: a Deployment and a ServiceAccount called controller-manager, and a
# container called manager. With other names, use pod-identity/any-name.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

resources:
- role

patches:
- path: manager_patch.yaml
