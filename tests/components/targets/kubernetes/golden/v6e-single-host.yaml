apiVersion: batch/v1
kind: Job
metadata:
  name: bench-0
  namespace: default
  labels:
    app.kubernetes.io/managed-by: meshmark
    meshmark/run: bench
    meshmark/gang: bench-0
  annotations:
    meshmark/run-id: run-1
    meshmark/expires-at: '2000000000'
spec:
  ttlSecondsAfterFinished: 3600
  completionMode: Indexed
  completions: 1
  parallelism: 1
  backoffLimit: 0
  podFailurePolicy:
    rules:
    - action: FailJob
      onPodConditions:
      - type: DisruptionTarget
        status: 'True'
  podReplacementPolicy: Failed
  activeDeadlineSeconds: 21660
  template:
    metadata:
      labels:
        app.kubernetes.io/managed-by: meshmark
        meshmark/run: bench
        meshmark/gang: bench-0
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
    spec:
      restartPolicy: Never
      shareProcessNamespace: true
      enableServiceLinks: false
      automountServiceAccountToken: false
      nodeSelector:
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
        cloud.google.com/gke-tpu-topology: 2x4
        node.kubernetes.io/instance-type: ct6e-standard-8t
      tolerations:
      - key: google.com/tpu
        operator: Exists
        effect: NoSchedule
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: cloud.google.com/gke-spot
                operator: DoesNotExist
      containers:
      - name: host
        image: example.com/i:1
        resources:
          requests:
            google.com/tpu: '8'
          limits:
            google.com/tpu: '8'
        securityContext:
          allowPrivilegeEscalation: false
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: shared-memory
          mountPath: /dev/shm
        ports:
        - containerPort: 8471
        - containerPort: 8080
        - containerPort: 8431
        command:
        - /bin/sh
        - -c
        - 'refuse() { echo "meshmark: $$1" >&2; echo "meshmark: $$1" >/dev/termination-log; exit 1; }

          (

          left=$$((2000000000 - $$(date +%s)))

          [ "$$left" -gt 0 ] || refuse "the run has expired"

          ( (sleep "$$left" && kill -TERM $$$$ && sleep 30 && kill -KILL $$$$) </dev/null >/dev/null 2>&1 & )

          ) || exit

          command -v "$$1" >/dev/null || refuse "the image has no program $$1"

          exec "$$@"'
        - meshmark
        args:
        - python3
        - train.py
        env:
        - name: JAX_COORDINATOR_ADDRESS
          value: bench-0-0.bench-0:1234
        - name: JAX_NUM_PROCESSES
          value: '1'
        - name: JAX_PROCESS_ID
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
      volumes:
      - name: shared-memory
        emptyDir:
          medium: Memory
      subdomain: bench-0
---
apiVersion: v1
kind: Service
metadata:
  name: bench-0
  namespace: default
  labels:
    app.kubernetes.io/managed-by: meshmark
    meshmark/run: bench
    meshmark/gang: bench-0
  annotations:
    meshmark/run-id: run-1
    meshmark/expires-at: '2000000000'
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    meshmark/gang: bench-0
  ports:
  - name: coordinator
    port: 1234
