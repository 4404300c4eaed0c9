apiVersion: muster.dev/v1alpha1
kind: App
metadata: {name: shop}
spec:
  source: {repo: https://git.example.com/shop/web.git, branch: main}
  path: deploy
  namespace: shop
  dependsOn: [shop-defaults]
  variables:
    region: ${cluster.region}
    replicas: 6
