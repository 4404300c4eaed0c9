# The only file that muster adds to this Flux repository.
apiVersion: muster.dev/v1alpha1
kind: Cluster
metadata: {name: staging}
spec: {kubeVersion: "1.34"}
---
apiVersion: muster.dev/v1alpha1
kind: Cluster
metadata: {name: production}
spec: {kubeVersion: "1.34"}
---
apiVersion: muster.dev/v1alpha1
kind: App
metadata: {name: flux}
spec:
  path: clusters/${cluster.name}
  interpret: [flux]
