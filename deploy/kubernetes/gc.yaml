apiVersion: batch/v1
kind: CronJob
metadata:
  name: rutter-gc
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata:
          labels: { app.kubernetes.io/name: rutter, app.kubernetes.io/component: gc }
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: gc
              image: rutter
              args: [fleet, gc]
              envFrom:
                - configMapRef: { name: rutter-settings }
                - secretRef: { name: rutter-backend }
              resources:
                requests: { cpu: 250m, memory: 512Mi }
                limits: { memory: 4Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
