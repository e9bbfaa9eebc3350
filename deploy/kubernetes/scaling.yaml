apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: rutter-worker
spec:
  scaleTargetRef: { name: rutter-worker }
  minReplicaCount: 0
  maxReplicaCount: 20
  pollingInterval: 5
  cooldownPeriod: 300
  triggers:
    - type: postgresql
      authenticationRef: { name: rutter-database }
      metadata:
        # A timer that is due counts as waiting, so it starts a worker too.
        query: SELECT held + waiting FROM queue_depth
        # Below a worker's --capacity, to leave room while the next one starts.
        targetQueryValue: "12"
        activationTargetQueryValue: "0"
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: rutter-database
spec:
  secretTargetRef:
    - { parameter: connection, name: rutter-backend, key: RUTTER_DATABASE_URL }
