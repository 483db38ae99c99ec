{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if $context.policyJob }}
{{- $pod := include "tender.policyJob.pod" $context }}
# Not a hook: `helm --wait` runs those once the client pods are Ready, and the pods need this policy for that.
apiVersion: batch/v1
kind: Job
metadata:
  # A Job's pod cannot be changed, so another pod makes another Job. So does an upgrade, which may change the auth method.
  name: {{ trunc 40 $context.name | trimSuffix "-" }}-tender-policy-{{ sha256sum (print $pod .Release.Revision) | trunc 8 }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
spec:
  # It fails until the servers and the auth method are there. A Job that gave up would lose its pod's log.
  backoffLimit: 1000
  template: {{- $pod | nindent 4 }}
{{- end }}
