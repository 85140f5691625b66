apiVersion: v1
kind: Service
metadata:
  name: heddle
  labels: { app.kubernetes.io/name: heddle }
spec:
  selector: { app.kubernetes.io/name: heddle }
  ports: [{ name: http, port: 80, targetPort: http }]
