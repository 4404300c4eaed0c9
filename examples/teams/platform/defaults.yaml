# The platform's own App. The team's App waits for it, so that no pod starts without these limits.
apiVersion: muster.dev/v1alpha1
kind: App
metadata: {name: shop-defaults}
spec: {path: defaults, namespace: shop}
