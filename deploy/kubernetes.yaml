# A scheduler, four workers and one training job. Push the image of deploy/Dockerfile to your registry, put
# its name and your URLs below, and then:
#
#   kubectl create secret generic dxgb-store --from-env-file=aws.env  # AWS_ACCESS_KEY_ID and so on
#   kubectl apply --filename deploy/kubernetes.yaml
#
# docs/clusters.md explains the ports.
apiVersion: v1
kind: Service
metadata: {name: dxgb-scheduler}
spec:
  clusterIP: None  # no address translation: the tracker must see each rank's own address
  selector: {app: dxgb, role: scheduler}
  ports:
    - {name: dask, port: 8786}
    - {name: tracker, port: 9091}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dxgb-scheduler}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: dxgb, role: scheduler}
  template:
    metadata:
      labels: {app: dxgb, role: scheduler}
    spec:
      containers:
        - name: scheduler
          image: registry.example.com/dxgb
          command: [dask, scheduler, --port=8786, --dashboard-address=:8787]
          resources:
            limits: {cpu: "1", memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: dxgb-worker}
spec:
  replicas: 4
  selector:
    matchLabels: {app: dxgb, role: worker}
  template:
    metadata:
      labels: {app: dxgb, role: worker}
    spec:
      containers:
        - name: worker
          image: registry.example.com/dxgb
          command:
            - dask
            - worker
            - tcp://dxgb-scheduler:8786
            - --nthreads=4
            - --memory-limit=8GiB
            - --worker-port=8788
            - --nanny-port=8789
            - --local-directory=/scratch
          envFrom:
            - secretRef: {name: dxgb-store}
          resources:
            limits: {cpu: "4", memory: 8Gi}
          volumeMounts:
            - {name: scratch, mountPath: /scratch}
      volumes:
        - {name: scratch, emptyDir: {}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: dxgb-train}
spec:
  backoffLimit: 3  # each try resumes from the checkpoint
  template:
    metadata:
      labels: {app: dxgb, role: client}
    spec:
      restartPolicy: Never
      containers:
        - name: client
          image: registry.example.com/dxgb
          command:
            - dxgb
            - train
            - s3://your-bucket/data
            - --label=y
            - --model=s3://your-bucket/model.ubj
            - --checkpoint=s3://your-bucket/checkpoints
            - --report=s3://your-bucket/run.html
            - --scheduler=tcp://dxgb-scheduler:8786
          env:  # dxgb's settings are read on the client
            - {name: DASK_DXGB__TRACKER__PORT, value: "9091"}
            - {name: DASK_DXGB__WORKER_PORT, value: "9100:9107"}
          envFrom:
            - secretRef: {name: dxgb-store}
          resources:
            limits: {cpu: "1", memory: 4Gi}
---
# Neither Dask nor XGBoost asks who is calling, so only these pods may connect, and only to these ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: dxgb}
spec:
  podSelector:
    matchLabels: {app: dxgb}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: dxgb}
      ports:
        - {port: 8786}  # Dask's scheduler
        - {port: 8788, endPort: 8789}  # Dask's worker and nanny
        - {port: 9091}  # the tracker
        - {port: 9100, endPort: 9107}  # the ranks
