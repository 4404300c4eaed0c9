# Fetches sources and charts with the key `credentials.yaml` of the Secret muster-sources. Its other keys are the files
# that the credentials name.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: muster-hub, namespace: muster-system}
      spec:
        template:
          spec:
            containers:
              - name: hub
                env:
                  - {name: MUSTER_CREDENTIALS, value: /etc/muster/sources/credentials.yaml}
                volumeMounts:
                  - {name: sources, mountPath: /etc/muster/sources, readOnly: true}
            volumes:
              - {name: sources, secret: {secretName: muster-sources}}
