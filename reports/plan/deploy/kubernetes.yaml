# Written by `perfmodel plan`, which replaces it.
# CHECKPOINT is the Hugging Face id of 'llama-3.1-70b' in nvfp4.
#   kubectl create configmap llm --from-literal=checkpoint=CHECKPOINT
#   kubectl create secret generic llm --from-literal=hf-token=TOKEN  # for a gated model
#   kubectl apply -f kubernetes.yaml
# First build the Dockerfile, which adds the scheduler plug-in. Push it to your registry, and set `image` below.
# If the cluster has other GPUs than 'gb200', add a nodeSelector.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
  annotations:
    perfmodel/model: llama-3.1-70b
    perfmodel/hardware: gb200
    perfmodel/weights: nvfp4
spec:
  replicas: 8
  selector:
    matchLabels:
      app: llm
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app: llm
    spec:
      containers:
      - name: vllm
        image: vllm-perfmodel:plan
        command:
        - vllm
        - serve
        args:
        - $(CHECKPOINT)
        - --port
        - '8000'
        - --tensor-parallel-size
        - '1'
        - --max-num-batched-tokens
        - '256'
        - --max-num-seqs
        - '128'
        - --block-size
        - '64'
        - --gpu-memory-utilization
        - '0.92'
        - --kv-cache-dtype
        - fp8
        - --max-model-len
        - '87040'
        - --scheduler-cls
        - perfmodel.serving.vllm.CascadeScheduler
        - --additional-config
        - '{"perfmodel":{"policy":"edf","slo":"0.916655s,0.0345312s"}}'
        env:
        - name: CHECKPOINT
          valueFrom:
            configMapKeyRef:
              name: llm
              key: checkpoint
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef:
              name: llm
              key: hf-token
              optional: true
        resources:
          requests:
            cpu: '4'
            memory: 32Gi
            nvidia.com/gpu: '1'
          limits:
            memory: 32Gi
            nvidia.com/gpu: '1'
        volumeMounts:
        - name: shm
          mountPath: /dev/shm
        ports:
        - name: http
          containerPort: 8000
        startupProbe:
          httpGet:
            path: /health
            port: 8000
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 360
        readinessProbe:
          httpGet:
            path: /health
            port: 8000
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 3
        livenessProbe:
          httpGet:
            path: /health
            port: 8000
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
      volumes:
      - name: shm
        emptyDir:
          medium: Memory
          sizeLimit: 4Gi
---
apiVersion: v1
kind: Service
metadata:
  name: llm
spec:
  clusterIP: None
  selector:
    app: llm
  ports:
  - name: http
    port: 8000
