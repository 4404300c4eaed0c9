# Each team may edit its own file under teams/, and may name only its own repositories there.
apiVersion: muster.dev/v1alpha1
kind: Guardrail
metadata: {name: shop}
spec:
  paths: [teams/shop.yaml]
  onlyNamespaces: [shop]
  onlySources: [https://git.example.com/shop]
---
apiVersion: muster.dev/v1alpha1
kind: Guardrail
metadata: {name: billing}
spec:
  paths: [teams/billing.yaml]
  onlyNamespaces: [billing]
  onlySources: [https://git.example.com/billing]
  onlyClusters: {clusterNames: [eu-1]}
