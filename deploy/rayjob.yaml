# One job under KubeRay: kubectl apply --filename deploy/rayjob.yaml
# It needs the image of the Dockerfile beside it, and a volume claim "raydal-runs" for the head.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raydal
spec:
  entrypoint: >-
    raydal certify mnist --preset paper --wait --device cuda --workers 8
    --out /runs/mnist --data-dir /runs/data
  shutdownAfterJobFinishes: true
  # A retry goes on from the run folder.
  backoffLimit: 2
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          # Ray's images run as uid 1000 in the group 100, and a new volume belongs to root.
          securityContext: {fsGroup: 100}
          containers:
            - name: head
              image: raydal:0.1.0
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts:
                - {name: runs, mountPath: /runs}
          volumes:
            - name: runs
              persistentVolumeClaim: {claimName: raydal-runs}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: raydal:0.1.0
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
