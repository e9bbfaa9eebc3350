# It has no `replicas`: KEDA sets that.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rutter-worker
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: rutter, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: rutter, app.kubernetes.io/component: worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than --drain-seconds, after which what still runs is stopped and committed.
      terminationGracePeriodSeconds: 90
      # `procMount: Unmasked` needs this.
      hostUsers: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      initContainers:
        # A volume's top is open to all, so the State Root is a private folder in it.
        - name: state-root
          image: rutter
          command: [sh, -c, "mkdir -p -m 700 state && install -m 600 /etc/rutter/config/* state/"]
          workingDir: /var/lib/rutter
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: state, mountPath: /var/lib/rutter }
            - { name: config, mountPath: /etc/rutter/config, readOnly: true }
      containers:
        - name: worker
          image: rutter
          args: [worker, --capacity=16, --drain-seconds=60, "--monitor=0.0.0.0:9090"]
          env:
            - { name: RUTTER_HOME, value: /var/lib/rutter/state }
          envFrom:
            - configMapRef: { name: rutter-settings }
            - secretRef: { name: rutter-backend }
            - secretRef: { name: rutter-model-keys }
          ports:
            - { name: monitor, containerPort: 9090 }
          startupProbe: { httpGet: { path: /healthz, port: monitor }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: monitor }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: monitor }, timeoutSeconds: 5 }
          resources:
            requests: { cpu: "2", memory: 4Gi, ephemeral-storage: 20Gi }
            limits: { memory: 16Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            # The sandbox makes namespaces and mounts its own /proc, which the runtime's defaults forbid.
            # It then puts each command under a seccomp filter and Landlock rules of its own.
            procMount: Unmasked
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
          volumeMounts:
            - { name: state, mountPath: /var/lib/rutter }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
        - { name: config, configMap: { name: rutter-config } }
