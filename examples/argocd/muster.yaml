# The only file that muster adds to this repository.
apiVersion: muster.dev/v1alpha1
kind: Cluster
metadata: {name: staging}
---
apiVersion: muster.dev/v1alpha1
kind: Cluster
metadata: {name: production}
spec:
  values: {server: "https://production.example.com:6443"}
---
apiVersion: muster.dev/v1alpha1
kind: App
metadata: {name: argocd}
spec:
  path: applications
  namespace: argocd
  interpret: [argocd]
