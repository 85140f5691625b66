# Needs an adapter that serves these two gauges as custom metrics of the pods, such as prometheus-adapter.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: heddle
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: heddle }
  minReplicas: 2
  # With one more during a deploy, as many as Postgres's default of 100 connections allows.
  maxReplicas: 6
  metrics:
    - type: Pods
      pods:
        metric:
          name: heddle_runs_queued
          # More replicas would not help runs that wait for their own user's.
          selector:
            matchLabels: { waiting_for: replica }
        target: { type: AverageValue, averageValue: "25" }
    # An empty queue alone is no reason to shrink.
    - type: Pods
      pods:
        metric:
          name: heddle_runs_at_work
        target: { type: AverageValue, averageValue: "200" }
  behavior:
    scaleDown:
      policies: [{ type: Pods, value: 1, periodSeconds: 60 }]
