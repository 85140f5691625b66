# docs/replicas.md says what to set first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, disruption-budget.yaml, autoscaler.yaml]
images:
  # Your image, which holds your project at /config.
  - { name: heddle, newName: registry.example.com/heddle, newTag: "1" }
