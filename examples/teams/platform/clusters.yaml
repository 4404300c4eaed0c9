apiVersion: muster.dev/v1alpha1
kind: Cluster
metadata: {name: eu-1, labels: {env: prod}}
spec: {region: eu}
---
apiVersion: muster.dev/v1alpha1
kind: Cluster
metadata: {name: us-1, labels: {env: prod}}
spec: {region: us}
