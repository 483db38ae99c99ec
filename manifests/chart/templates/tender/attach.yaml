{{- /*
While stock client pods run, an upgrade begins with `consul-tender attach`, which saves their nodes' registrations. Helm runs
a hook before it makes the release's own objects, so the hook brings copies of the sidecar's roles and their limits, and makes its policy.
*/}}
{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- if include "tender.attaches" $context }}
{{- $name := printf "%s-tender-attach" (trunc 40 $context.name | trimSuffix "-") }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $labels := include "tender.labels" $context | fromYaml }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels "annotations" $hook }}
{{- $policy := dict }}
{{- if $context.policyJob }}{{ $policy = (include "tender.policyJob.pod" $context | fromYaml).spec }}{{ end }}

{{- range $file := list "rbac.yaml" "journal.yaml" "admission-policy.yaml" }}
  {{- range regexSplit "(?m)^---$" (include (printf "%s/tender/%s" $.Template.BasePath $file) $) -1 }}
    {{- $object := fromYaml . }}
    {{- if $object.kind }}
      {{- $_ := set $object.metadata "annotations" $hook }}
      {{- range list $object.metadata ($object.roleRef | default dict) }}{{ $_ := set . "name" (printf "%v-attach" .name) }}{{ end }}
      {{- if dig "spec" "policyName" "" $object }}{{ $_ := set $object.spec "policyName" $object.metadata.name }}{{ end }}
---
{{ toYaml $object }}
    {{- end }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $metadata | nindent 2 }}
{{- with .Values.global.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}
  {{- if .Values.global.enablePodSecurityPolicies }}
  - {apiGroups: [policy], resources: [podsecuritypolicies], resourceNames: [{{ $context.name }}-client], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- toYaml $metadata | nindent 2 }}
data:
  manifests: |
    {{- include (print .Template.BasePath "/client-daemonset.yaml") . | nindent 4 }}
    ---
    {{- include (print .Template.BasePath "/tender/allow.yaml") . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
{{- $last := dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed" }}
metadata: {{- merge (dict "annotations" $last) $metadata | toYaml | nindent 2 }}
spec:
  backoffLimit: 0
  # One that has failed stays for its log.
  ttlSecondsAfterFinished: 86400
  template:
    metadata: {{- include "tender.job.metadata" (list $context "attach") | nindent 6 }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "tender.job.placement" $context | indent 6 }}
      {{- with $policy.containers }}
      initContainers: {{ toJson . }}
      {{- end }}
      containers:
        - name: attach
          {{- include "tender.image" $context | nindent 10 }}
          args: [attach, --namespace={{ .Release.Namespace }}, --filename=/attach/manifests{{ if $context.tender.acceptLoss }}, --accept-loss{{ end }}]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: 500m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            {{- include "tender.confinement" $context | nindent 12 }}
          volumeMounts:
            - {name: manifests, mountPath: /attach, readOnly: true}
      volumes: {{ append ($policy.volumes | default list) (dict "name" "manifests" "configMap" (dict "name" $name)) | toJson }}
{{- end }}
