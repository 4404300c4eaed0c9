apiVersion: muster.dev/v1alpha1
kind: App
metadata: {name: billing}
spec:
  clusters: {clusterNames: [eu-1]}
  source: {repo: https://git.example.com/billing/worker.git, semver: ">=1.0 <2"}
  path: deploy
  namespace: billing
  variables:
    env: ${cluster.labels.env}
