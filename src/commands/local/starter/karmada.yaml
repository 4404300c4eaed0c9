# Three replicas across the production clusters, two to one, with a different greeting in Europe.
apiVersion: v1
kind: Namespace
metadata:
  name: hello
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
  namespace: hello
spec:
  replicas: 3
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
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: hello
  namespace: hello
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: hello}
  propagateDeps: true
  placement:
    clusterAffinity:
      labelSelector:
        matchLabels: {env: prod}
    replicaScheduling:
      replicaSchedulingType: Divided
      weightPreference:
        staticWeightList:
          - {weight: 2, targetCluster: {labelSelector: {matchLabels: {region: us}}}}
          - {weight: 1, targetCluster: {}}
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: hello
  namespace: hello
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: hello}
  overrideRules:
    - targetCluster:
        labelSelector:
          matchLabels: {region: eu}
      overriders:
        plaintext:
          - {operator: replace, path: /spec/template/spec/containers/0/env/0/value, value: Bonjour}
