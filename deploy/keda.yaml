# Scales one region's workers. Apply a copy in each region, with that region's node in the query.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: orders-worker
spec:
  scaleTargetRef:
    name: orders-worker
  minReplicaCount: 1 # a region with no consumer is given no share of other regions' work
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        query: max(meshbroker_queue_workload{instance="eu-west:15672", vhost="/", queue="orders"})
        threshold: "20" # messages for each worker; keep it above a worker's prefetch
        ignoreNullValues: "false" # a node that is not scraped is not an empty queue
