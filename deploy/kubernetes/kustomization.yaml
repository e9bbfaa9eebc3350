# docs/fleet-operations.md lists the Secrets to make first. Then: kubectl apply --kustomize deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rutter
resources: [gateway.yaml, gc.yaml, network.yaml, scaling.yaml, worker.yaml]
images:
  - { name: rutter, newName: registry.example/rutter, newTag: "0.1.0" }
configMapGenerator:
  - name: rutter-settings
    literals: [GATEWAY_NAME=rutter.example, "RUTTER_BUCKET=s3://my-bucket/rutter", AWS_REGION=us-east-1]
  - name: rutter-config
    files: [config.toml]
