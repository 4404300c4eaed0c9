apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  replicas: 2
  selector: {matchLabels: {app: worker}}
  template:
    metadata: {labels: {app: worker}}
    spec:
      containers:
        - name: worker
          image: busybox:1.37
          # The doubled dollar sign leaves QUEUE to the shell.
          command: [sh, -c, 'echo "reading $${QUEUE}"; sleep infinity']
          envFrom: [{configMapRef: {name: worker}}]
