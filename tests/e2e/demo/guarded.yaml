apiVersion: v1
kind: ConfigMap
metadata: {name: guarded, namespace: shop, labels: {test: extensions}}
---
# v2 is not the storage version, so a write needs a conversion.
apiVersion: example.com/v2
kind: Widget
metadata: {name: guarded, namespace: shop}
