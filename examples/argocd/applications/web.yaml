apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: web-staging}
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/gitops.git
    path: web/overlays/staging
    kustomize:
      images: ["nginx:1.30"]
  destination: {name: staging, namespace: shop}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: web-production}
spec:
  project: default
  source:
    repoURL: https://git.example.com/platform/gitops.git
    path: web/overlays/production
  destination: {server: "https://production.example.com:6443", namespace: shop}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
