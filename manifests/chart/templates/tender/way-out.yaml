{{- /*
When stock agents are to start on the nodes' kept files, each sidecar must still read what its next pod will be. So its
role stays as it is for this upgrade, and goes with the next.
*/}}
{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if and (not $context.tender.enabled) (.Values.client | default dict).dataDirectoryHostPath }}
{{- if include "tender.running.hasPod" (list $context true) }}
{{- range list "ClusterRole" "ClusterRoleBinding" }}
{{- with lookup "rbac.authorization.k8s.io/v1" . "" (printf "%s-client-tender-%s" $context.name $.Release.Namespace) }}
---
{{ set (omit . "metadata") "metadata" (pick .metadata "name" "labels") | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
