# The controller's pods. The kustomization, the chart and `marline setup` all read this file.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: marline
  namespace: marline-system
  labels:
    app.kubernetes.io/name: marline
spec:
  # One leads, and the other stands by.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: marline
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: marline
    spec:
      serviceAccountName: marline
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: marline
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: marline
          image: marline:0.1.0
          # Each flag is one item, as --name=value.
          args:
            - controller
            - --cache-dir=/tmp/cache
            - --metrics-address=[::]:8080
            - --packages-address=[::]:8443
          ports:
            - name: packages
              containerPort: 8443
            - name: metrics
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
            limits:
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: tmp
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: marline
  namespace: marline-system
  labels:
    app.kubernetes.io/name: marline
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: marline
---
apiVersion: v1
kind: Service
metadata:
  name: marline-packages
  namespace: marline-system
  labels:
    app.kubernetes.io/name: marline
spec:
  selector:
    app.kubernetes.io/name: marline
  ports:
    - name: packages
      port: 443
      targetPort: packages
---
apiVersion: v1
kind: Service
metadata:
  name: marline-metrics
  namespace: marline-system
  labels:
    app.kubernetes.io/name: marline
spec:
  selector:
    app.kubernetes.io/name: marline
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
