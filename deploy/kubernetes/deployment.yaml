apiVersion: apps/v1
kind: Deployment
metadata:
  name: heddle
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: heddle }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: heddle }
    spec:
      # The pause below, `server.drain`, and time to hand back.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      # Kubernetes would set variables such as HEDDLE_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: heddle }
      containers:
        - name: heddle
          image: heddle
          ports: [{ name: http, containerPort: 7420 }]
          env:
            # Named, so that a pod without it does not start, where the image would fall back on SQLite.
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: { name: heddle, key: DATABASE_URL }
          envFrom: [{ secretRef: { name: heddle } }]
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 150
          # Asks nothing of Postgres: a restart during an outage would lose the outcomes that wait to be committed.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 4
          lifecycle:
            # Lets the Service stop sending connections before the server stops taking them.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /tmp, subPath: tmp }
            - { name: scratch, mountPath: /data, subPath: data }
      volumes: [{ name: scratch, emptyDir: {} }]
