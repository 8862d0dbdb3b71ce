apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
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
    alpha.jobset.sigs.k8s.io/exclusive-topology: cloud.google.com/gke-nodepool
spec:
  ttlSecondsAfterFinished: 3600
  network:
    enableDNSHostnames: true
    publishNotReadyAddresses: true
    subdomain: bench-0
  failurePolicy:
    maxRestarts: 0
  replicatedJobs:
  - name: slice
    replicas: 2
    template:
      metadata:
        labels:
          app.kubernetes.io/managed-by: meshmark
          meshmark/run: bench
          meshmark/gang: bench-0
      spec:
        completionMode: Indexed
        completions: 64
        parallelism: 64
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
              cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice
              cloud.google.com/gke-tpu-topology: 16x16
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
                  google.com/tpu: '4'
                limits:
                  google.com/tpu: '4'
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

                export JAX_PROCESS_ID=$$((MESHMARK_SLICE * 64 + MESHMARK_SLICE_HOST))

                exec "$$@"'
              - meshmark
              args:
              - python3
              - train.py
              env:
              - name: JAX_COORDINATOR_ADDRESS
                value: bench-0-slice-0-0.bench-0:1234
              - name: JAX_NUM_PROCESSES
                value: '128'
              - name: MESHMARK_SLICE
                valueFrom:
                  fieldRef:
                    fieldPath: metadata.annotations['jobset.sigs.k8s.io/job-index']
              - name: MESHMARK_SLICE_HOST
                valueFrom:
                  fieldRef:
                    fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
              - name: MEGASCALE_NUM_SLICES
                value: '2'
              - name: MEGASCALE_COORDINATOR_ADDRESS
                value: bench-0-slice-0-0.bench-0
              - name: MEGASCALE_SLICE_ID
                valueFrom:
                  fieldRef:
                    fieldPath: metadata.annotations['jobset.sigs.k8s.io/job-index']
            volumes:
            - name: shared-memory
              emptyDir:
                medium: Memory
            hostNetwork: true
            dnsPolicy: ClusterFirstWithHostNet
            subdomain: bench-0
