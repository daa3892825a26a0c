namespace: shop
namePrefix: shop-
resources:
- operator.yaml
components:
- ../../../../config/components/pod-identity/any-name
