# No image is published. Build these from deploy/images and push them where your nodes can pull.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []  # names of secrets

runtime:
  image: ""
  gpuImage: ""
  # The image of each runtime that tasks name, such as {boosting: team/boosting:3}.
  named: {}
  # The only images that a hosted agent may name. Every team can read all that is in them.
  agentImages: []
  # A kubernetes.io/dockerconfigjson secret for these images, besides imagePullSecrets.
  pullSecret: ""

secrets:
  # Empty: the chart generates them once, and keeps them. Set it wherever the chart is rendered without a cluster.
  existingSecret: ""

logOrigin: ""
logFormat: json
# For a cluster whose pods and services have IPv6 addresses first, or only.
ipv6: false

policy:
  allowSmallNodes: false
  # beginWithoutWorkers, poolLiveRuns, teamLiveRuns, teamRunningJobs, listedFiles, tierRuntimes, keepSuperseded, retentionDays,
  # leaseSeconds, autosaveSeconds, platformPatienceSeconds and officialPatienceSeconds may be set too.

gateway:
  replicas: 2
  serviceType: ClusterIP
  # How long a pod that is stopping lets open requests finish. A model's answer can take minutes.
  drainSeconds: 300
  resources:
    requests: {cpu: 500m, memory: 1Gi}

controller:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 512Mi}

broker:
  replicas: 2
  drainSeconds: 300
  resources:
    requests: {cpu: 100m, memory: 512Mi}

kaggle:
  # A secret with the key `token`, or `username` and `key`. Only brokers get it. Empty: no official task can be begun.
  existingSecret: ""
  # PROCTOR_KAGGLE_* by the rest of the name: timeoutSeconds, pollSeconds, doubtSeconds, notebookSeconds,
  # notebookWaitSeconds, accelerator and zipAboveBytes.
  settings: {}
  # Brokers need both api.kaggle.com and the storage host that it names, and neither has a fixed address.
  port: 443
  peers:
    - ipBlock:
        cidr: 0.0.0.0/0
        except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]

models:
  # A secret with the models' keys. Only brokers get it. Empty: brokers reach no vendor.
  existingSecret: ""
  # Its keys, each of which becomes a variable of the same name for `proctor model add --key-env`. Any may be missing.
  keys: [OPENAI_API_KEY, ANTHROPIC_API_KEY]
  # For a model server inside the cluster, use networkPolicy.extraEgress.broker.
  port: 443
  peers:
    - ipBlock:
        cidr: 0.0.0.0/0
        except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]

grader:
  # Where operators send a task's labels. Empty: the ingress, or else a forwarded port 8751.
  publicUrl: ""
  volume: {size: 20Gi, storageClass: ""}
  resources:
    requests: {cpu: 500m, memory: 2Gi}
  # For tasks with a judge. The grader may then create pods, one for each grading.
  sandbox:
    enabled: false
    judges: 2
    # It takes these keys of a worker group too: runtimes, runtimeClassName, startSeconds, largestPod, podRequests,
    # podAnnotations, podLabels, affinity, priorityClassName, nodeSelector and tolerations. The last two default to the grader's.

migration:
  # An upgrade migrates before it replaces any pod. False: the job runs beside the new pods, as it does at install.
  hook: true
  resources:
    requests: {cpu: 100m, memory: 256Mi}

starters:
  enabled: true
  resources:
    requests: {cpu: 500m, memory: 1Gi}

backup:
  # A claim of yours. If it is named, the stores and the grader's labels are copied to it on this schedule.
  claim: ""
  folder: latest
  schedule: "17 3 * * *"
  # True: the release starts only its stores, and fills them from the backup. Set it back to start the service.
  restore: false
  resources:
    requests: {cpu: 250m, memory: 512Mi}

# The pod of each worker group that claims jobs and creates their pods.
dispatcher: {}

# For every pod but workstations and judges. Each key may also be set under gateway, controller, broker, grader, dispatcher,
# migration, starters, backup and a store's builtIn. There it adds to annotations, labels and variables, and replaces the others.
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
extraEnv: []  # as a container's `env`; the stores get only their own

# What a worker group has unless it says otherwise.
workerDefaults:
  # A group has one dispatcher. This multiplies its slots and GPUs, and 0 turns it off.
  replicas: 1
  # The most runs that have a job running, and the most GPU jobs.
  slots: 1
  gpus: 0
  gpuResource: nvidia.com/gpu
  # What the devices are, for results and for tasks that need a least memory. The model defaults to the resource's name.
  gpuModel: ""
  gpuMemoryMib: 16384
  # Whether a pod tries its device through CUDA before the job starts.
  gpuTest: true
  # How long a pod may take to be placed and pulled.
  startSeconds: 600
  # How long a pod is kept for its run's next job, and how long one that is evicted has to save its files.
  idleSeconds: 120
  drainSeconds: 600
  # A ReadWriteMany claim on which tasks' data, weights and agents' packages are cached. Empty: each pod fetches its own,
  # and a GPU job's pod holds its device meanwhile.
  cacheClaim: ""
  dataCacheMib: 51200
  # cores, memoryMib and diskMib, if no node can hold a pod of the tier's size. That needs policy.allowSmallNodes.
  largestPod: {}
  # In place of the requests of the jobs' container, for a test cluster that is overcommitted.
  podRequests: {}
  # These seven are for workstations.
  runtimeClassName: ""
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # Any of the seven, for the pods of GPU jobs. They also tolerate the taint that is named after gpuResource.
  gpuPod: {}
  # These two are for the dispatcher.
  extraEnv: []
  workerResources:
    requests: {cpu: 100m, memory: 256Mi}

# A group serves the pool of its own name, or those in `pools`. It has all of runtime.named, or those in `runtimes`.
workers:
  easy: {}
  medium: {replicas: 0, gpus: 1}
  hard: {replicas: 0, gpus: 1}

workstations:
  # True: draining a node waits until its workstations are idle. False: their jobs end `lost`, with their files kept.
  blockEviction: false

# Each of the three stores is built in, as one pod, unless `external` names another.
# `port` and `peers` are for the network policies. No peers: any address, on that port.
database:
  external: {existingSecret: "", key: url, port: 5432, peers: []}
  builtIn:
    image: postgres:17
    volume: {size: 20Gi, storageClass: ""}
    resources:
      requests: {cpu: 250m, memory: 512Mi}

queue:
  external: {existingSecret: "", key: url, port: 6379, peers: []}
  builtIn:
    image: redis:8
    resources:
      requests: {cpu: 100m, memory: 128Mi}

blobs:
  external:
    url: ""  # s3://bucket/prefix
    endpoint: ""
    region: us-east-1
    # With AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Empty: the service account's own identity.
    existingSecret: ""
    # For the account of the gateway, controller, broker, migration and backup alone.
    serviceAccountAnnotations: {}
    port: 443
    peers: []
  builtIn:
    image: pgsty/silo:RELEASE.2026-08-06T00-00-00Z  # a community fork of MinIO, which publishes no images
    volume: {size: 200Gi, storageClass: ""}
    resources:
      requests: {cpu: 250m, memory: 512Mi}

ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}

metrics:
  scrapeAnnotations: true
  # The next two need the Prometheus Operator. Give them the labels that your Prometheus selects.
  serviceMonitor: {enabled: false, labels: {}, interval: 30s}
  rules:
    enabled: false
    labels: {}
    modelDollarsPerHour: 100
    storedGib: 150
  # A config map for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

networkPolicy:
  # False leaves out the policies of the service's own pods. Those of workstations and judges are always made.
  enabled: true
  # Who may call the gateway. Empty: anyone.
  clients: []
  # Who may call the grader when the ingress is on, besides the broker. Empty: pods of other namespaces.
  ingressController: []
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  dns:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
  # For dispatchers, and a grader with a sandbox. No peers: any address, on those ports.
  apiServer: {ports: [443, 6443, 8443], peers: []}
  # More egress rules, by component: gateway, controller, broker, migrate, backup or worker.
  extraEgress: {}
