# A policy in a source selects only the objects of its own App.
apiVersion: muster.dev/v1alpha1
kind: Split
metadata: {name: web, namespace: shop}
spec:
  groups:
    - {clusters: {clusterNames: [eu-1]}, weight: 2}
    - {clusters: {clusterNames: [us-1]}, weight: 1}
