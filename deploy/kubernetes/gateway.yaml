apiVersion: apps/v1
kind: Deployment
metadata:
  name: rutter-gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: rutter, app.kubernetes.io/component: gateway }
  template:
    metadata:
      labels: { app.kubernetes.io/name: rutter, app.kubernetes.io/component: gateway }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9090" }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gateway
          image: rutter
          args:
            - gateway
            - --listen=0.0.0.0:7443
            - --name=$(GATEWAY_NAME)
            - --tls-cert=/etc/rutter/tls/tls.crt
            - --tls-key=/etc/rutter/tls/tls.key
            - --monitor=0.0.0.0:9090
          env:
            # A volume's top is open to all, so the State Root is a private folder in it.
            - { name: RUTTER_HOME, value: /var/lib/rutter/state }
          envFrom:
            - configMapRef: { name: rutter-settings }
            - secretRef: { name: rutter-backend }
          ports:
            - { name: clients, containerPort: 7443 }
            - { name: monitor, containerPort: 9090 }
          startupProbe: { httpGet: { path: /healthz, port: monitor }, periodSeconds: 2, failureThreshold: 60 }
          livenessProbe: { httpGet: { path: /healthz, port: monitor }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: monitor }, timeoutSeconds: 5 }
          # Time for the Service to stop sending clients here.
          lifecycle: { preStop: { sleep: { seconds: 5 } } }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/rutter }
            - { name: tls, mountPath: /etc/rutter/tls, readOnly: true }
      volumes:
        - { name: state, emptyDir: {} }
        - { name: tls, secret: { secretName: rutter-tls } }
---
apiVersion: v1
kind: Service
metadata:
  name: rutter-gateway
spec:
  selector: { app.kubernetes.io/name: rutter, app.kubernetes.io/component: gateway }
  ports:
    - { name: clients, port: 443, targetPort: clients }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rutter-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: rutter, app.kubernetes.io/component: gateway }
