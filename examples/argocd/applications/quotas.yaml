apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: quotas
  annotations: {argocd.argoproj.io/sync-wave: "-1"}
spec:
  project: default
  source: {repoURL: "https://git.example.com/platform/gitops.git", targetRevision: HEAD, path: quotas}
  destination: {name: in-cluster, namespace: shop}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true]
    managedNamespaceMetadata:
      labels: {pod-security.kubernetes.io/enforce: baseline}
