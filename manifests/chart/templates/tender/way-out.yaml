{{- /*
When stock agents are to start on the nodes' kept files, each sidecar must still read what its next pod will be. So its
role and the policy that limits it stay as they are for this upgrade, and go with the next.
*/}}
{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if and (not $context.tender.enabled) (.Values.client | default dict).dataDirectoryHostPath }}
{{- if include "tender.running.hasPod" (list $context true) }}
{{- $kinds := dict "ClusterRole" "rbac.authorization" "ClusterRoleBinding" "rbac.authorization" }}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- range list "ValidatingAdmissionPolicy" "ValidatingAdmissionPolicyBinding" }}{{ $_ := set $kinds . "admissionregistration" }}{{ end }}
{{- end }}
{{- range $kind, $group := $kinds }}
{{- with lookup (print $group ".k8s.io/v1") $kind "" (printf "%s-client-tender-%s" $context.name $.Release.Namespace) }}
---
{{ set (omit . "metadata" "status") "metadata" (pick .metadata "name" "labels") | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
