{{- if not .Values.backup.restore }}
{{- range $component := list "gateway" "controller" "broker" }}
{{- $it := list $ $component }}
{{- $values := get $.Values $component }}
{{- $port := get (dict "gateway" 8750 "broker" 8752) $component }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "mlproctor.metadata" $it | nindent 2 }}
spec:
  replicas: {{ int $values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "mlproctor.selector" $it | nindent 6 }}
  template:
    metadata: {{- include "mlproctor.podMetadata" $it | trim | nindent 6 }}
    spec:
      {{- include "mlproctor.pod" $it | nindent 6 }}
      {{- if $port }}
      # It serves for five more seconds, while its address is withdrawn, and then drains.
      terminationGracePeriodSeconds: {{ add $values.drainSeconds 30 }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "mlproctor.selector" $it | nindent 14 }}
      containers:
        - {{ include "mlproctor.container" $it | indent 10 | trim }}
            {{- include "mlproctor.monitorSettings" $ | nindent 12 }}
            {{- range $name, $value := $.Values.policy }}
            - {name: PROCTOR_{{ snakecase $name | upper }}, value: {{ toJson $value | quote }}}
            {{- end }}
            {{- if $.Values.kaggle.existingSecret }}
            - {name: PROCTOR_PLATFORMS, value: '["grader","kaggle"]'}
            {{- if eq $component "broker" }}
            {{- include "mlproctor.kaggle" $ | trim | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- if eq $component "gateway" }}
            - {name: PROCTOR_GRADER_URL, value: {{ include "mlproctor.publicGraderUrl" $ | quote }}}
            - {name: PROCTOR_MODEL_PROXY_URL, value: "http://{{ include "mlproctor.name" $ }}-broker:8752"}
            - name: PROCTOR_PREVIOUS_LOG_SECRET
              valueFrom:
                secretKeyRef: {name: {{ include "mlproctor.secretName" $ | quote }}, key: previous-log-secret, optional: true}
            {{- else if eq $component "broker" }}
            - {name: PROCTOR_GRADER_URL, value: "http://{{ include "mlproctor.name" $ }}-grader:8751"}
            {{- if $.Values.models.existingSecret }}
            {{- include "mlproctor.modelKeys" $ | trim | nindent 12 }}
            {{- end }}
            {{- end }}
            {{- if $port }}
            - {name: PROCTOR_DRAIN_SECONDS, value: {{ int $values.drainSeconds | quote }}}
            {{- end }}
          args: [{{ $component }}{{ with $port }}, --host, {{ include "mlproctor.anyAddress" $ }}, --port, {{ quote . }}{{ end }}{{ if eq $component "gateway" }}, --lease-port, "8753"{{ end }}]
          ports:
            - {name: monitor, containerPort: 9750}
            {{- with $port }}
            - {name: main, containerPort: {{ . }}}
            {{- end }}
            {{- if eq $component "gateway" }}
            - {name: lease, containerPort: 8753}
            {{- end }}
          {{- include "mlproctor.probes" $ | nindent 10 }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
{{- if $port }}
---
{{ include "mlproctor.service" (list $ $component $port ($values.serviceType | default "ClusterIP")) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "mlproctor.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "mlproctor.selector" $it | nindent 6 }}
{{- end }}
{{- end }}
---
# Apart from the gateway's own Service, which may face the world.
apiVersion: v1
kind: Service
metadata: {{- include "mlproctor.metadata" (list . "lease") | nindent 2 }}
spec:
  selector: {{- include "mlproctor.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: lease, port: 8753, targetPort: lease}
{{- end }}
