{{/* Adds the sidecar to .pod, the template of HashiCorp's client pod, in place. */}}
{{- define "tender.pod" }}
  {{- $spec := .pod.spec }}
  {{- $_ := set . "agent" (first $spec.containers) }}
  {{- include "tender.agent" . }}
  {{- include "tender.pod.initCPU" . }}

  {{- $volumes := append $spec.volumes (dict "name" "tender-state" "emptyDir" dict) }}
  {{- /* The volumes of the ConfigMap and the Secret are optional, so that neither can keep the agent from starting. */}}
  {{- $volumes = append $volumes (dict "name" "tender-allow" "configMap" (dict "name" (printf "%s-allow" .objectName) "optional" true)) }}
  {{- with .hostPath }}
    {{- $volumes = append $volumes (dict "name" "tender-registrations" "hostPath" (dict "path" . "type" "DirectoryOrCreate")) }}
  {{- end }}
  {{- with .healthSecret }}
    {{- /* `fleet` looks for this name. */}}
    {{- $volumes = append $volumes (dict "name" "consul-tender-health-token" "secret" (dict "secretName" . "optional" true)) }}
  {{- end }}
  {{- $_ := set $spec "volumes" $volumes }}

  {{- $sidecar := include "tender.container" . | fromYaml }}
  {{- $user := $sidecar.securityContext }}
  {{- if and .hostPath $user.runAsNonRoot (not .values.global.openshift.enabled) }}
    {{- if not (hasKey $user "runAsGroup") }}
      {{- $_ := set $user "runAsGroup" (($spec.securityContext | default dict).fsGroup | default 1000) }}
    {{- end }}
    {{- $init := include "tender.disk.initContainer" (set . "diskGroup" (int64 $user.runAsGroup)) | fromYaml }}
    {{- $_ := set $spec "initContainers" (append ($spec.initContainers | default list) $init) }}
  {{- end }}
  {{- $names := list }}
  {{- range $volumes }}{{ $names = append $names .name }}{{ end }}
  {{- range $sidecar.volumeMounts }}
    {{- if not (has .name $names) }}
      {{- fail (printf "the sidecar mounts the volume %s, but the client pod has only %s: check tender.extraVolumeMounts" .name (join ", " $names)) }}
    {{- end }}
  {{- end }}
  {{- /* The kubelet starts containers in order, and the gate should not wait while it pulls the user's own. */}}
  {{- $_ := set $spec "containers" (concat (list .agent $sidecar) (rest $spec.containers)) }}

  {{- $leaveSeconds := div (add (include "tender.milliseconds" (.tender.leaveTimeout | default "8s")) 999) 1000 }}
  {{- $_ := set $spec "terminationGracePeriodSeconds" (max $spec.terminationGracePeriodSeconds (add $leaveSeconds 2)) }}

  {{- if .tender.startupTaint }}
    {{- $_ := set $spec "tolerations" (append ($spec.tolerations | default list) (dict "key" "consul-tender/not-ready" "operator" "Exists")) }}
  {{- end }}

  {{- $eviction := "cluster-autoscaler.kubernetes.io/enable-ds-eviction" }}
  {{- $annotations := .pod.metadata.annotations | default dict }}
  {{- if and .tender.autoscalerEviction (not (hasKey $annotations $eviction)) }}
    {{- $_ := set .pod.metadata "annotations" (set $annotations $eviction "true") }}
  {{- end }}
{{- end }}

{{/*
HashiCorp holds its init containers to 50m of CPU, which adds seconds to the time in which no agent runs. The pod has
reserved the agent's CPU by then, so they get that. The pod's requests and QoS class stay as they are.
*/}}
{{- define "tender.pod.initCPU" }}
  {{- range .pod.spec.initContainers }}
    {{- range $kind, $amounts := .resources }}
      {{- if eq (toString $amounts.cpu) "50m" }}
        {{- $_ := unset $amounts "cpu" }}
        {{- $_ := merge $amounts (pick (get ($.agent.resources | default dict) $kind | default dict) "cpu") }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
