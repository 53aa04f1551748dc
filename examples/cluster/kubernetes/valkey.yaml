# One Valkey with no volume: if it comes back empty, the nodes fill it again.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: awning-valkey
spec:
  replicas: 1
  # Two at once would be two clusters.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: awning-valkey}
  template:
    metadata:
      labels: {app: awning-valkey}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9
          command: [valkey-server, --save, "", --requirepass, $(VALKEY_PASSWORD)]
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: awning-valkey, key: password}
          ports:
            - {name: valkey, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 2
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: awning-valkey
spec:
  selector: {app: awning-valkey}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: awning-valkey
spec:
  podSelector:
    matchLabels: {app: awning-valkey}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: awning}
      ports:
        - {port: valkey}
