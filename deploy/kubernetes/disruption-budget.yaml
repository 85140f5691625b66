apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: heddle
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: heddle }
