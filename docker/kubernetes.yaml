# Replicas of remuld behind a headless Service. docs/deployment.md says how to make the Secret.
# To keep names over restarts, make it a StatefulSet, delete `strategy`, and remove each "#data ".
apiVersion: apps/v1
kind: Deployment
metadata:
  name: remul
spec:
  replicas: 2
  #data serviceName: remul
  #data podManagementPolicy: Parallel
  #data volumeClaimTemplates:
  #data   - metadata: {name: data}
  #data     spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 200Gi}}}
  selector:
    matchLabels:
      app: remul
  strategy:
    # A new pod needs the GPU that an old one holds.
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app: remul
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9365"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than --drain-ms and the five seconds after it.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 7365
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: remuld
          image: remul:cuda
          args:
            - --tls-cert=/secrets/server.pem
            - --tls-key=/secrets/server.key
            - --tokens=/secrets/tokens.toml
            - --pinned-memory=8GiB
            - --log-format=json
            #data - --data-dir=/var/lib/remul/data
          ports:
            - {name: grpc, containerPort: 7365}
            - {name: metrics, containerPort: 9365}
          resources:
            limits:
              nvidia.com/gpu: 1
              memory: 16Gi
            requests:
              cpu: "4"
          # Allows ten minutes for --preload and --data-dir.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: socket, mountPath: /run/remul}
            #data - {name: data, mountPath: /var/lib/remul}
      volumes:
        - name: secrets
          secret:
            secretName: remul
            defaultMode: 288 # 0440
        - name: socket
          emptyDir: {}
---
# Its name resolves to every ready pod, and clients spread their calls over them.
apiVersion: v1
kind: Service
metadata:
  name: remul
spec:
  clusterIP: None
  selector:
    app: remul
  ports:
    - {name: grpc, port: 7365}
    - {name: metrics, port: 9365}
