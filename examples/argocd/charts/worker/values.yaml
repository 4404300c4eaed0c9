replicas: 1
queue: default
