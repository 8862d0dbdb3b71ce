apiVersion: batch/v1
kind: Job
metadata:
  name: bench-0
  namespace: team
  labels:
    team: ml
    app.kubernetes.io/managed-by: meshmark
    meshmark/run: bench
    meshmark/gang: bench-0
  annotations:
    meshmark/run-id: run-1
    meshmark/expires-at: '2000000000'
spec:
  ttlSecondsAfterFinished: 3600
  completionMode: Indexed
  completions: 2
  parallelism: 2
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
        team: ml
        app.kubernetes.io/managed-by: meshmark
        meshmark/run: bench
        meshmark/gang: bench-0
      annotations:
        cluster-autoscaler.kubernetes.io/safe-to-evict: 'false'
        gke-gcsfuse/volumes: 'true'
    spec:
      restartPolicy: Never
      shareProcessNamespace: true
      enableServiceLinks: false
      automountServiceAccountToken: true
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - labelSelector:
              matchLabels:
                meshmark/gang: bench-0
            topologyKey: kubernetes.io/hostname
      containers:
      - name: host
        image: example.com/i:1
        resources:
          requests:
            memory: 8Gi
            cpu: '2'
          limits:
            memory: 8Gi
        securityContext:
          allowPrivilegeEscalation: false
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - name: shared-memory
          mountPath: /dev/shm
        - name: volume-0
          mountPath: /data
          readOnly: true
        - name: volume-1
          mountPath: /out
          readOnly: false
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
          value: '2'
        - name: JAX_PROCESS_ID
          valueFrom:
            fieldRef:
              fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
        - name: HF_TOKEN
          valueFrom:
            secretKeyRef:
              name: hub
              key: token
        - name: WANDB_API_KEY
          valueFrom:
            secretKeyRef:
              name: bench-0
              key: WANDB_API_KEY
        workingDir: /out
      volumes:
      - name: shared-memory
        emptyDir:
          medium: Memory
      - name: volume-0
        persistentVolumeClaim:
          claimName: data
          readOnly: true
      - name: volume-1
        csi:
          driver: gcsfuse.csi.storage.gke.io
          readOnly: false
          volumeAttributes:
            bucketName: out
            mountOptions: implicit-dirs,file-mode=666,dir-mode=777
      serviceAccountName: trainer
      imagePullSecrets:
      - name: registry
      subdomain: bench-0
---
apiVersion: v1
kind: Service
metadata:
  name: bench-0
  namespace: team
  labels:
    team: ml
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
