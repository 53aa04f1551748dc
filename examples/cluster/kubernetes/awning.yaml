# A proxy on every machine. Pods read from http://awning:8640, and reach the one on their own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: awning
  # On EKS, name the role that may read the origin:
  # annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::ACCOUNT:role/ROLE"}
# Awning never calls Kubernetes' API. The token for AWS is mounted apart from this one.
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: awning
spec:
  selector:
    matchLabels: {app: awning}
  updateStrategy:
    # The new pod starts before the old one stops, so no machine is left without a proxy.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: awning}
    spec:
      serviceAccountName: awning
      # Or a Service named awning would put AWNING_PORT and the like into the environment.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: awning
          image: awning
          args: [serve]
          envFrom:
            - secretRef: {name: awning}
            - secretRef: {name: awning-origin, optional: true}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: {name: awning-valkey, key: password}
            - {name: AWNING_ORIGIN, value: "s3://"}
            - {name: AWNING_CLUSTER, value: "redis://:$(VALKEY_PASSWORD)@awning-valkey:6379"}
            - {name: AWNING_ADVERTISE, value: "$(POD_IP):8640"}
            - {name: AWNING_MEMORY, value: 16GiB}
            - {name: AWNING_JOB_MEMORY, value: 2GiB}
          ports:
            - {name: data, containerPort: 8640}
            - {name: admin, containerPort: 8641}
          readinessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            failureThreshold: 6
          lifecycle:
            # Gives the machine's routing time to move on before the port closes.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 20Gi}
            limits: {memory: 20Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: awning
spec:
  selector: {app: awning}
  internalTrafficPolicy: Local
  ports:
    - {name: data, port: 8640, targetPort: data}
    - {name: admin, port: 8641, targetPort: admin}
