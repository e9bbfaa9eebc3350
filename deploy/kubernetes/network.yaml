# What these do not allow is denied. Add the ports of a database, bucket or model that listens elsewhere.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rutter
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: rutter }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: monitoring }
      ports: [{ port: monitor }]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - namespaceSelector: {}
      ports: [{ port: 5432 }]
    # A cloud's metadata service is link-local.
    - to:
        - ipBlock: { cidr: 0.0.0.0/0, except: [169.254.0.0/16] }
      ports: [{ port: 80 }, { port: 443 }, { port: 5432 }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rutter-gateway
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: rutter, app.kubernetes.io/component: gateway }
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: clients }]
