# Three replicas across the production clusters, two to one, with a different greeting in Europe.
apiVersion: types.kubefed.io/v1beta1
kind: FederatedNamespace
metadata:
  name: hello
  namespace: hello
spec:
  placement:
    clusterSelector: {}
---
apiVersion: types.kubefed.io/v1beta1
kind: FederatedDeployment
metadata:
  name: hello
  namespace: hello
spec:
  template:
    spec:
      selector:
        matchLabels: {app: hello}
      template:
        metadata:
          labels: {app: hello}
        spec:
          containers:
            - name: web
              image: nginx:1.27
              env:
                - {name: GREETING, value: Hello}
  placement:
    clusterSelector:
      matchLabels: {env: prod}
  overrides:
    - clusterName: eu-1
      clusterOverrides:
        - {path: /spec/template/spec/containers/0/env/0/value, value: Bonjour}
---
apiVersion: scheduling.kubefed.io/v1alpha1
kind: ReplicaSchedulingPreference
metadata:
  name: hello
  namespace: hello
spec:
  targetKind: FederatedDeployment
  totalReplicas: 3
  clusters:
    us-1: {weight: 2}
    "*": {weight: 1}
