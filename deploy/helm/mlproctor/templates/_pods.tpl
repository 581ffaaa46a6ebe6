{{/* As JSON, the values that shape a component's pods: the general ones, with its own on top. */}}
{{- define "mlproctor.podValues" -}}
{{- $values := (first .).Values }}
{{- $component := last . }}
{{- $renamed := dict "migrate" $values.migration "worker" $values.dispatcher }}
{{- $stores := dict "postgres" $values.database.builtIn "redis" $values.queue.builtIn "s3" $values.blobs.builtIn }}
{{- $own := get $renamed $component | default (get $stores $component) | default (get $values $component) | default dict }}
{{- $found := dict "extraEnv" (concat (ternary list $values.extraEnv (hasKey $stores $component)) ($own.extraEnv | default list)) }}
{{- range list "podAnnotations" "podLabels" }}
{{- $_ := set $found . (mergeOverwrite dict (get $values . | default dict) (get $own . | default dict)) }}
{{- end }}
{{- range list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- $general := get $values . }}
{{- /* A backup mounts the grader's volume, so it runs on the grader's node. */}}
{{- if and (eq $component "backup") (has . (list "nodeSelector" "tolerations")) }}{{ $general = dig . $general $values.grader }}{{ end }}
{{- $_ := set $found . (dig . $general $own) }}
{{- end }}
{{- if and (eq $component "backup") (not $values.backup.restore) }}
{{- $grader := dict "matchLabels" (include "mlproctor.selector" (list (first .) "grader") | fromYaml) }}
{{- $beside := list (dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $grader) }}
{{- $_ := set $found "affinity" (mergeOverwrite (deepCopy $found.affinity) (dict "podAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" $beside))) }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/* Ends inside `labels`, so that the caller can add to them. */}}
{{- define "mlproctor.podMetadata" -}}
{{- $own := include "mlproctor.podValues" . | fromJson }}
{{- $monitored := has (last .) (list "gateway" "controller" "broker" "grader" "worker") }}
{{- $annotations := dict }}
{{- if and $monitored (first .).Values.metrics.scrapeAnnotations }}
{{- $annotations = dict "prometheus.io/scrape" "true" "prometheus.io/port" "9750" "prometheus.io/path" "/metrics" }}
{{- end }}
{{- with mergeOverwrite $annotations $own.podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
labels:
  {{- /* A store has no version label, so that a new release of mlproctor does not restart it. */}}
  {{- include (ternary "mlproctor.selector" "mlproctor.labels" (has (last .) (list "postgres" "redis" "s3"))) . | nindent 2 }}
  {{- if $monitored }}
  mlproctor/monitored: "true"
  {{- end }}
  {{- with $own.podLabels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "mlproctor.pod" -}}
{{- $root := first . }}
{{- $grants := get (include "mlproctor.grants" $root | fromYaml) (last .) | default list }}
{{- $createsPods := hasKey (include "mlproctor.creators" $root | fromJson) (last .) }}
{{- $own := include "mlproctor.podValues" . | fromJson -}}
serviceAccountName: {{ include "mlproctor.name" $root }}-{{ ternary (last .) (ternary "storage" "plain" (has "storage" $grants)) $createsPods }}
automountServiceAccountToken: {{ $createsPods }}
{{- /* Service links could begin with PROCTOR_, and be read as settings. */}}
enableServiceLinks: false
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
nodeSelector: {{ toJson $own.nodeSelector }}
tolerations: {{ toJson $own.tolerations }}
{{- with $own.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with $own.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- end }}

{{- define "mlproctor.extraEnv" -}}
{{- with (include "mlproctor.podValues" . | fromJson).extraEnv }}{{ toYaml . }}{{ end }}
{{- end }}

{{/*
The top of a StatefulSet's spec. Under the default policy, a pod that never became ready is never replaced, not even
after its image has been corrected. The policy cannot be changed, so a set that exists keeps the one that it has.
*/}}
{{- define "mlproctor.oneStatefulPod" -}}
{{- $name := printf "%s-%s" (include "mlproctor.name" (first .)) (last .) -}}
replicas: 1
serviceName: {{ $name }}
podManagementPolicy: {{ dig "spec" "podManagementPolicy" "Parallel" (lookup "apps/v1" "StatefulSet" (first .).Release.Namespace $name) }}
selector:
  matchLabels: {{- include "mlproctor.selector" . | nindent 4 }}
{{- end }}

{{/* These two take a user id. */}}
{{- define "mlproctor.ownsVolumes" -}}
securityContext: {fsGroup: {{ . }}, fsGroupChangePolicy: OnRootMismatch}
{{- end }}

{{- define "mlproctor.confined" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Ends inside `env`, so that the caller can add to it. */}}
{{- define "mlproctor.container" -}}
{{- $root := first . -}}
name: {{ last . }}
image: {{ $root.Values.image | quote }}
imagePullPolicy: {{ $root.Values.imagePullPolicy }}
{{ include "mlproctor.confined" 10001 }}
env:
  - {name: PROCTOR_LOG_FORMAT, value: {{ $root.Values.logFormat }}}
  {{- include "mlproctor.credentials" . | trim | nindent 2 }}
  {{- include "mlproctor.extraEnv" . | nindent 2 }}
{{- end }}

{{/* These two take $. */}}
{{- define "mlproctor.anyAddress" -}}
{{ ternary "::" "0.0.0.0" .Values.ipv6 | quote }}
{{- end }}

{{- define "mlproctor.monitorSettings" -}}
- {name: PROCTOR_MONITOR_HOST, value: {{ include "mlproctor.anyAddress" . }}}
- {name: PROCTOR_MONITOR_PORT, value: "9750"}
{{- end }}

{{- define "mlproctor.probes" -}}
startupProbe:
  httpGet: {path: /livez, port: monitor}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /livez, port: monitor}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: monitor}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* Takes (list $ COMPONENT PORT TYPE). */}}
{{- define "mlproctor.service" -}}
apiVersion: v1
kind: Service
metadata: {{- include "mlproctor.metadata" (slice . 0 2) | nindent 2 }}
spec:
  type: {{ index . 3 }}
  selector: {{- include "mlproctor.selector" (slice . 0 2) | nindent 4 }}
  ports:
    - {name: main, port: {{ index . 2 }}, targetPort: main}
{{- end }}

{{/* These two take a `volume` of the values. */}}
{{- define "mlproctor.claimSpec" -}}
accessModes: [ReadWriteOnce]
{{- with .storageClass }}
storageClassName: {{ quote . }}
{{- end }}
resources:
  requests: {storage: {{ .size | quote }}}
{{- end }}

{{- define "mlproctor.claim" -}}
volumeClaimTemplates:
  - metadata: {name: data}
    spec: {{- include "mlproctor.claimSpec" . | nindent 6 }}
{{- end }}
