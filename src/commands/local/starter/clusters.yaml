# One document for each cluster. An agent joins under the name, and placement selects by the labels.
apiVersion: muster.dev/v1alpha1
kind: Cluster
metadata:
  name: eu-1
  labels: {env: prod, region: eu}
---
apiVersion: muster.dev/v1alpha1
kind: Cluster
metadata:
  name: us-1
  labels: {env: prod, region: us}
