{{- $it := list . "grader" }}
{{- $sandbox := .Values.grader.sandbox }}
{{- if not .Values.backup.restore }}
{{ include "mlproctor.service" (list . "grader" 8751 "ClusterIP") }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "mlproctor.metadata" $it | nindent 2 }}
spec:
  {{- include "mlproctor.oneStatefulPod" $it | nindent 2 }}
  template:
    metadata: {{- include "mlproctor.podMetadata" $it | trim | nindent 6 }}
    spec:
      {{- include "mlproctor.pod" $it | nindent 6 }}
      {{- include "mlproctor.ownsVolumes" 10001 | nindent 6 }}
      containers:
        - {{ include "mlproctor.container" $it | indent 10 | trim }}
            {{- include "mlproctor.monitorSettings" . | nindent 12 }}
            - {name: PROCTOR_GRADER_FOLDER, value: /var/lib/mlproctor/grader}
            {{- if $sandbox.enabled }}
            {{- $judges := dict }}
            {{- range $key, $value := pick (include "mlproctor.podValues" $it | fromJson) "nodeSelector" "tolerations" }}
            {{- $_ := set $judges $key $value }}
            {{- end }}
            {{- range $key, $value := $sandbox }}{{ $_ := set $judges $key $value }}{{ end }}
            - {name: PROCTOR_GRADER_SANDBOX, value: kubernetes}
            - {name: PROCTOR_GRADER_JUDGES, value: {{ int $sandbox.judges | quote }}}
            - {name: PROCTOR_GRADER_IMAGE, value: {{ quote .Values.runtime.image }}}
            - {name: PROCTOR_GRADER_IMAGES, value: {{ include "mlproctor.namedRuntimes" (list . "grader.sandbox" $sandbox) | quote }}}
            - {name: PROCTOR_POD_TEMPLATE, value: {{ include "mlproctor.jobPod" (list . "judge" dict $judges) | quote }}}
            {{- include "mlproctor.jobPodSettings" (list . $sandbox) | nindent 12 }}
            {{- end }}
          args: [grader, --host, {{ include "mlproctor.anyAddress" $ }}, --port, "8751"]
          ports:
            - {name: main, containerPort: 8751}
            - {name: monitor, containerPort: 9750}
          {{- include "mlproctor.probes" . | nindent 10 }}
          resources: {{ toJson .Values.grader.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/mlproctor}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  {{- include "mlproctor.claim" .Values.grader.volume | nindent 2 }}
{{- end }}
