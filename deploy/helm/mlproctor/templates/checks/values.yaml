{{- /* What the schema cannot say. Helm renders a folder's files first, so these messages come before any other. */}}
{{- if not (hasKey .Values "backup") }}
{{- fail "these values lack this chart's defaults; upgrade with --reset-then-reuse-values, not --reuse-values" }}
{{- end }}

{{- $gone := dict
  "engineImage" "no pod has a Docker engine"
  "dockerRuntime" "name a RuntimeClass in runtimeClassName instead"
  "resources" "each pod asks for what its tier or its judge needs; if no node has that much, set largestPod"
  "checkoutCacheMib" "a workspace is kept in its own pod"
}}
{{- $sections := dict "workerDefaults" .Values.workerDefaults "grader.sandbox" .Values.grader.sandbox }}
{{- range $name, $group := .Values.workers }}{{ $_ := set $sections (printf "workers.%s" $name) $group }}{{ end }}
{{- $refused := list }}
{{- range $path, $section := $sections }}
{{- range $key, $remedy := $gone }}
{{- if get $section $key }}{{ $refused = append $refused (printf "%s.%s: %s" $path $key $remedy) }}{{ end }}
{{- end }}
{{- end }}
{{- if .Values.runtime.archiveClaim }}
{{- $refused = append $refused "runtime.archiveClaim: nodes pull the runtimes; push them to a registry of yours, or import them on each node" }}
{{- end }}
{{- if .Values.networkPolicy.registry }}
{{- $refused = append $refused "networkPolicy.registry: nodes pull the runtimes, so no pod needs to reach a registry" }}
{{- end }}
{{- with $refused }}
{{- fail (printf "remove these values, which are no longer used:\n  %s" (join "\n  " .)) }}
{{- end }}

{{- $name := include "mlproctor.name" . }}
{{- range $group, $its := include "mlproctor.groups" . | fromJson }}
{{- if and $its.cacheClaim (or (eq $its.cacheClaim $.Values.backup.claim) (hasPrefix (printf "data-%s-" $name) $its.cacheClaim)) }}
{{- fail (printf "workers.%s.cacheClaim names %s, which holds the service's own data; give workstations a claim of their own" $group $its.cacheClaim) }}
{{- end }}
{{- end }}

{{- if .Values.backup.restore }}
{{- if not .Values.backup.claim }}
{{- fail "backup.restore needs backup.claim, the claim that holds the backup" }}
{{- end }}
{{- if lookup "apps/v1" "Deployment" .Release.Namespace (printf "%s-gateway" $name) }}
{{- fail "backup.restore would stop this release, and a backup is restored only into empty stores; use it with helm install" }}
{{- end }}
{{- end }}
