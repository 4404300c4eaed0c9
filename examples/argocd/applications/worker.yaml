apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: worker}
spec:
  project: default
  sources:
    - repoURL: https://git.example.com/platform/gitops.git
      path: charts/worker
      helm:
        valueFiles: [$config/values/worker.yaml]
        parameters:
          - {name: queue, value: $ARGOCD_APP_NAMESPACE-orders}
    - repoURL: https://git.example.com/platform/gitops.git
      ref: config
  destination: {name: production, namespace: shop}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
