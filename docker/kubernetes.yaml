# Two workers and an evaler train the demo: kubectl apply -f docker/kubernetes.yaml
# Push the image to your registry first, and put its name in both `image` lines. For GPUs, build it
# with DEVICE=gpu and add `nvidia.com/gpu` to the workers' limits.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: asrkit-runs
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: asrkit
spec:
  clusterIP: None  # Gives each worker the name asrkit-worker-N.asrkit.
  publishNotReadyAddresses: true
  selector: {app: asrkit-worker}
---
# A cluster's ports have no authentication, so only the workers may reach each other.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: asrkit-workers
spec:
  podSelector:
    matchLabels: {app: asrkit-worker}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: asrkit-worker}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: asrkit-worker
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 20
  template:
    metadata:
      labels: {app: asrkit-worker}
    spec:
      subdomain: asrkit
      restartPolicy: OnFailure  # When one worker ends so does the other, and both then resume.
      terminationGracePeriodSeconds: 120  # Time to finish a step and save.
      containers:
        - name: worker
          image: asrkit
          args:
            - trainer
            - --model=demo.Conformer
            - --logdir=/runs/demo
            - --job=worker
            - --task=$(TASK)
            - --cluster_spec=worker=asrkit-worker-0.asrkit:2222,asrkit-worker-1.asrkit:2222
            # Kubernetes may put a restart off for five minutes.
            - --model_params_override=train.peer_seconds:400
          env:
            - name: TASK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - {name: ASRKIT_CACHE, value: /runs/cache}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: asrkit-runs}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: asrkit-evaler
spec:
  template:
    spec:
      restartPolicy: OnFailure
      containers:
        - name: evaler
          image: asrkit
          args:
            - trainer
            - --model=demo.Conformer
            - --logdir=/runs/demo
            - --job=controller,evaler_dev,decoder_dev,decoder_once_test@best
          env:
            - {name: ASRKIT_CACHE, value: /runs/cache}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: runs, mountPath: /runs}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: asrkit-runs}
