{{/* Changes .agent, the container of HashiCorp's agent, in place. */}}
{{- define "tender.agent" }}
  {{- include "tender.agent.check" . }}
  {{- include "tender.agent.command" . }}
  {{- include "tender.agent.probes" . }}
  {{- if .mayStay }}{{ include "tender.agent.preStop" . }}{{ end }}
  {{- $mounts := append .agent.volumeMounts (dict "name" "tender-state" "mountPath" "/consul/tender" "readOnly" true) }}
  {{- if .hostPath }}{{ $mounts = append $mounts (include "tender.disk.mount" . | fromYaml) }}{{ end }}
  {{- $_ := set .agent "volumeMounts" $mounts }}
{{- end }}

{{/* HashiCorp does not promise to go on starting its agent as the templates below expect. */}}
{{- define "tender.agent.check" }}
  {{- $unknown := printf "version %s of HashiCorp's chart starts its agent in a way that consul-tender does not know" .version }}
  {{- if ne .agent.name "consul" }}
    {{- fail (printf "%s: the first container is %s, not consul" $unknown .agent.name) }}
  {{- end }}
  {{- $command := .agent.command | default list }}
  {{- if or (ne (len $command) 3) (ne (toString (first $command)) "/bin/sh") }}
    {{- fail (printf "%s: its command is not a script for /bin/sh" $unknown) }}
  {{- end }}
  {{- range list "-hcl='leave_on_terminate = true'" "-data-dir=/consul/data " }}
    {{- if ne (len (splitList . (last $command))) 2 }}
      {{- fail (printf "%s: its script does not have %s exactly once" $unknown (trim .)) }}
    {{- end }}
  {{- end }}
  {{- if not (has (dict "name" "data" "mountPath" "/consul/data") .agent.volumeMounts) }}
    {{- fail (printf "%s: it does not mount the volume data at /consul/data" $unknown) }}
  {{- end }}
  {{- with dig "lifecycle" "preStop" dict .agent }}
    {{- if not .exec }}{{ fail (printf "%s: its preStop hook is not a command" $unknown) }}{{ end }}
  {{- end }}
{{- end }}

{{/* A setting goes in as -hcl, because HashiCorp's own -hcl beats every configuration file. */}}
{{- define "tender.agent.command" }}
  {{- $flags := printf "-hcl='leave_on_terminate = %t'" (not .mayStay) }}
  {{- with .tender.reconnectTimeout }}
    {{- $flags = printf `%s -hcl='advertise_reconnect_timeout = "%s"'` $flags (include "tender.duration" .) }}
  {{- end }}
  {{- $script := last .agent.command | replace "-hcl='leave_on_terminate = true'" $flags }}

  {{- /* The sidecar tells an agent from its successor by this meta, and on the host's network HOSTNAME is the node's name. */}}
  {{- $script = regexReplaceAllLiteral `=pod-name:\$(HOSTNAME\b|\{HOSTNAME\})` $script "=pod-name:${TENDER_POD_NAME}" }}
  {{- $podName := fromYaml "{name: TENDER_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}" }}
  {{- $_ := set .agent "env" (append (.agent.env | default list) $podName) }}

  {{- $gate := list "/bin/sh" "-c" (include "tender.agent.gate" .) "gate" }}
  {{- $_ := set .agent "command" (concat $gate (initial .agent.command) (list $script)) }}
{{- end }}

{{/*
Holds the agent until the sidecar has settled its node ID and prepared its files, for 20 s at most. Then runs HashiCorp's
command, and passes on its signals and its exit code. An agent that has stopped and closed its port waits a second more
for any blocking query, which only delays the next pod. So after SIGTERM the container ends when the sidecar says `closed`.
*/}}
{{- define "tender.agent.gate" -}}
trap 'exit 0' TERM
echo held >/consul/data/tender-gate
i=0
until [ -e /consul/tender/go ] || [ $i -ge 1000 ]; do i=$((i+1)); sleep 0.02; done
echo passed >/consul/data/tender-gate
"$@" &
agent=$!
for signal in HUP INT USR1; do trap "kill -$signal $agent" $signal; done
trap 'kill $agent; while [ -e /proc/$agent ] && [ ! -e /consul/tender/closed ]; do sleep 0.02; done; exit 0' TERM
until wait $agent; code=$?; [ ! -e /proc/$agent ]; do :; done
exit $code
{{- end }}

{{/*
A readiness probe that asks for the leader turns every client unready at once. So it becomes the startup probe, where it
still stops a rollout of agents that cannot join, and readiness asks only the agent. The startup probe never gives up,
and the kubelet runs no liveness probe before it has passed, so nothing kills an agent that the gate holds.
*/}}
{{- define "tender.agent.probes" }}
  {{- $tls := not (empty .values.global.tls.enabled) }}
  {{- $request := dict "path" "/" "port" (ternary 8501 8500 $tls) "scheme" (ternary "HTTPS" "HTTP" $tls) }}
  {{- $started := dict "httpGet" $request }}
  {{- if contains "/v1/status/leader" (toJson .agent.readinessProbe) }}
    {{- $started = pick .agent.readinessProbe "exec" "httpGet" }}
    {{- $_ := set .agent "readinessProbe" (dict "httpGet" $request "timeoutSeconds" 5) }}
  {{- end }}
  {{- $_ := set .agent "startupProbe" (merge $started (dict "periodSeconds" 2 "timeoutSeconds" 5 "failureThreshold" 2147483647)) }}
{{- end }}

{{/* An agent that does not leave exits at once on SIGTERM, so its hook waits until the sidecar has chosen. */}}
{{- define "tender.agent.preStop" }}
  {{- $theirs := dig "lifecycle" "preStop" "exec" "command" list .agent }}
  {{- $hook := dict "exec" (dict "command" (concat (list "/bin/sh" "-c" (include "tender.agent.hold" .) "hold") $theirs)) }}
  {{- $_ := set .agent "lifecycle" (set (.agent.lifecycle | default dict) "preStop" $hook) }}
{{- end }}

{{/*
Runs HashiCorp's hook, if there is one, while the agent still answers: it is the logout. If the sidecar has said nothing
after 5 s, SIGINT makes the agent leave as a stock one would. In a shared process namespace, PID 1 is not the agent.
*/}}
{{- define "tender.agent.hold" -}}
echo stopping >/consul/data/tender-gate
"$@"
i=0
until [ -e /consul/tender/stop ] || [ $i -ge 100 ]; do i=$((i+1)); sleep 0.05; done
if [ ! -e /consul/tender/stop ] && grep -qs consul /proc/1/cmdline; then kill -INT 1 && sleep 5; fi
{{- end }}
