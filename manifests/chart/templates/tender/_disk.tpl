{{/* The folder on each node's disk that keeps the agent's registrations from one client pod to the next. */}}

{{/*
Adds to the context:

  hostPath          the release's folder on the node, or empty if the pod gets no volume of ours
  registrationsDir  where the containers see the kept registrations, or empty if there are none
*/}}
{{- define "tender.disk.derive" }}
  {{- /* OpenShift's SELinux policy lets no pod write to a directory that an administrator has not labelled. */}}
  {{- $parent := ternary "" "/var/lib/consul-tender" (not (empty .values.global.openshift.enabled)) }}
  {{- if hasKey .tender "hostPath" }}{{ $parent = .tender.hostPath }}{{ end }}
  {{- if .tender.observe }}
  {{- else if .values.client.dataDirectoryHostPath }}
    {{- $_ := set . "registrationsDir" "/consul/data" }}
  {{- else if $parent }}
    {{- $_ := set . "hostPath" (printf "%s/%s/%s" $parent .root.Release.Namespace .root.Release.Name | clean) }}
    {{- $_ := set . "registrationsDir" "/consul/registrations" }}
  {{- end }}
{{- end }}

{{/* The same in both containers, since the sidecar's links in the data directory are absolute. */}}
{{- define "tender.disk.mount" -}}
{name: tender-registrations, mountPath: {{ .registrationsDir }}}
{{- end }}

{{/*
The kubelet makes the folder for root alone. Without a capability root cannot give it away, but can open it to a group
of its own, which is the sidecar's. Others may only pass through, since the agent may lack that group; the sidecar's
folder inside is private to their common user. The image is the agent's, so that ours can never keep the agent from
starting, and so are the resources, so that the pod's requests and QoS class stay as they are.
*/}}
{{- define "tender.disk.initContainer" -}}
name: tender-registrations
{{ pick .agent "image" "imagePullPolicy" "resources" | toYaml }}
command: [/bin/sh, -c, 'chgrp {{ .diskGroup }} "$0" && chmod 1771 "$0"; exit 0', {{ .registrationsDir }}]
securityContext:
  runAsUser: 0
  runAsGroup: {{ .diskGroup }}
  runAsNonRoot: false
  {{- include "tender.confinement" . | nindent 2 }}
volumeMounts: [{{ include "tender.disk.mount" . }}]
{{- end }}
