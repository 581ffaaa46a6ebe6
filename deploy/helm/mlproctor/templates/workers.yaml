{{- if not .Values.backup.restore }}
{{- $it := list . "worker" }}
{{- $runtime := .Values.runtime }}
{{- $release := include "mlproctor.name" . }}
{{- range $name, $group := include "mlproctor.groups" . | fromJson }}
{{- $pools := $group.pools | default (list $name) }}
{{- if without $pools "easy" "medium" "hard" }}
{{- fail (printf "workers.%s is not named after a pool; set its pools to some of easy, medium and hard" $name) }}
{{- end }}
{{- $label := dict "mlproctor/group" $name }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $release }}-worker-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "mlproctor.labels" $it | nindent 4 }}
spec:
  replicas: 1
  # A new dispatcher is ready only after a pod of its own has run, so a mistyped image leaves the old one serving.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  progressDeadlineSeconds: {{ add $group.startSeconds 600 }}
  selector:
    matchLabels:
      {{- include "mlproctor.selector" $it | nindent 6 }}
      mlproctor/group: {{ quote $name }}
  template:
    metadata:
      {{- include "mlproctor.podMetadata" $it | trim | nindent 6 }}
        mlproctor/group: {{ quote $name }}
    spec:
      {{- include "mlproctor.pod" $it | nindent 6 }}
      {{- /* The dispatcher fills the cache for a GPU job, before its pod asks for a device. */}}
      {{- $fills := and $group.gpus $group.cacheClaim }}
      {{- if $fills }}
      {{- include "mlproctor.ownsVolumes" 10001 | nindent 6 }}
      {{- end }}
      containers:
        - {{ include "mlproctor.container" $it | indent 10 | trim }}
            {{- include "mlproctor.monitorSettings" $ | nindent 12 }}
            - {name: PROCTOR_URL, value: "http://{{ $release }}-gateway:8750"}
            - {name: PROCTOR_LEASE_URL, value: "http://{{ $release }}-lease:8753"}
            - {name: PROCTOR_WORKER_NAME, value: {{ $release }}-{{ $name }}}
            - {name: PROCTOR_SANDBOX, value: kubernetes}
            - {name: PROCTOR_POOLS, value: {{ join "," $pools | quote }}}
            - {name: PROCTOR_SLOTS, value: {{ mul $group.replicas $group.slots | quote }}}
            - {name: PROCTOR_DRAIN_SECONDS, value: {{ int $group.drainSeconds | quote }}}
            - {name: PROCTOR_POD_IDLE_SECONDS, value: {{ int $group.idleSeconds | quote }}}
            - {name: PROCTOR_DATA_CACHE_MIB, value: {{ int $group.dataCacheMib | quote }}}
            - {name: PROCTOR_RUNTIME_IMAGE, value: {{ quote $runtime.image }}}
            {{- with include "mlproctor.namedRuntimes" (list $ (printf "workers.%s" $name) $group) | fromJson }}
            - {name: PROCTOR_RUNTIME_IMAGES, value: {{ toJson . | quote }}}
            {{- end }}
            {{- with $runtime.agentImages }}
            - {name: PROCTOR_AGENT_IMAGES, value: {{ join "," . | quote }}}
            {{- end }}
            - {name: PROCTOR_POD_TEMPLATE, value: {{ include "mlproctor.jobPod" (list $ "workstation" $label $group) | quote }}}
            {{- include "mlproctor.jobPodSettings" (list $ $group) | nindent 12 }}
            {{- with $group.cacheClaim }}
            - {name: PROCTOR_POD_CACHE_CLAIM, value: {{ quote . }}}
            {{- end }}
            {{- if $fills }}
            - {name: PROCTOR_POD_CACHE_FOLDER, value: /cache}
            {{- end }}
            {{- if $group.gpus }}
            {{- $gpuPod := deepCopy $group }}
            {{- range $key, $value := $group.gpuPod }}{{ $_ := set $gpuPod $key $value }}{{ end }}
            {{- $taint := dict "key" $group.gpuResource "operator" "Exists" "effect" "NoSchedule" }}
            {{- $_ := set $gpuPod "tolerations" (append $gpuPod.tolerations $taint | uniq) }}
            - {name: PROCTOR_GPU_RUNTIME_IMAGE, value: {{ required (printf "workers.%s has GPUs; set runtime.gpuImage" $name) $runtime.gpuImage | quote }}}
            - {name: PROCTOR_GPU_POD_TEMPLATE, value: {{ include "mlproctor.jobPod" (list $ "workstation" $label $gpuPod) | quote }}}
            - {name: PROCTOR_POD_GPUS, value: {{ mul $group.replicas $group.gpus | quote }}}
            - {name: PROCTOR_POD_GPU_RESOURCE, value: {{ quote $group.gpuResource }}}
            - {name: PROCTOR_POD_GPU_MODEL, value: {{ $group.gpuModel | default $group.gpuResource | quote }}}
            - {name: PROCTOR_POD_GPU_MEMORY_MIB, value: {{ int $group.gpuMemoryMib | quote }}}
            - {name: PROCTOR_POD_GPU_TEST, value: {{ quote $group.gpuTest }}}
            {{- end }}
            {{- with $group.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          args: [worker]
          ports:
            - {name: monitor, containerPort: 9750}
          {{- include "mlproctor.probes" $ | nindent 10 }}
          resources: {{ toJson $group.workerResources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $fills }}
            - {name: cache, mountPath: /cache}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $fills }}
        - {name: cache, persistentVolumeClaim: {claimName: {{ quote $group.cacheClaim }}}}
        {{- end }}
{{- end }}
{{- if .Values.workstations.blockEviction }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "mlproctor.metadata" (list . "workstation") | nindent 2 }}
spec:
  # More than there can be. Pods that have no controller cannot be given a maxUnavailable.
  minAvailable: 1000000
  selector:
    matchLabels: {{- include "mlproctor.selector" (list . "workstation") | nindent 6 }}
{{- end }}
{{- end }}
