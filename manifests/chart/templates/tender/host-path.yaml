{{- /*
HashiCorp's PodSecurityPolicy and OpenShift constraints forbid our host path. A pod must fit one such object as a whole,
so ours is a copy of theirs that also allows the path.
*/}}
{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- $name := printf "%s-%s" $context.objectName .Release.Namespace }}
{{- $rules := list }}

{{- if and $context.hostPath .Values.global.enablePodSecurityPolicies }}
  {{- $policy := include (print .Template.BasePath "/client-podsecuritypolicy.yaml") . | fromYaml }}
  {{- $_ := set $policy "metadata" (dict "name" $name "labels" (include "tender.labels" $context | fromYaml)) }}
  {{- $_ := set $policy.spec "volumes" (append $policy.spec.volumes "hostPath") }}
  {{- $_ := set $policy.spec "allowedHostPaths" (list (dict "pathPrefix" $context.hostPath "readOnly" false)) }}
  {{- $rules = append $rules (dict "apiGroups" (list "policy") "resources" (list "podsecuritypolicies")) }}
---
{{ toYaml $policy }}
{{- end }}

{{- if and $context.hostPath .Values.global.openshift.enabled }}
  {{- $constraints := include (print .Template.BasePath "/client-securitycontextconstraints.yaml") . | fromYaml }}
  {{- $_ := set $constraints "metadata" (dict "name" $name "labels" (include "tender.labels" $context | fromYaml)) }}
  {{- $_ := set $constraints "allowHostDirVolumePlugin" true }}
  {{- /* OpenShift sorts this list, which Argo CD would take for a change. */}}
  {{- $_ := set $constraints "volumes" (append $constraints.volumes "hostPath" | sortAlpha) }}
  {{- $rules = append $rules (dict "apiGroups" (list "security.openshift.io") "resources" (list "securitycontextconstraints")) }}
---
{{ toYaml $constraints }}
{{- end }}

{{- if $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $context.objectName }}-host-path
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
rules:
  {{- range $rules }}
  - {{ merge . (dict "resourceNames" (list $name) "verbs" (list "use")) | toJson }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $context.objectName }}-host-path
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $context.objectName }}-host-path
subjects:
  - kind: ServiceAccount
    name: {{ $context.name }}-client
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
