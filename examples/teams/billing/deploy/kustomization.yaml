resources: [worker.yaml]
configMapGenerator:
  - name: worker
    literals:
      - QUEUE=invoices-${env}
