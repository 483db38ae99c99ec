{{- $context := dict }}
{{- include "tender.context" (list $ $context) }}
{{- $tender := $context.tender }}
{{- if and $tender.enabled $context.hasAdmissionPolicy (or $tender.journal $context.writesToNodesOrPods) }}
{{- $name := printf "%s-%s" $context.objectName .Release.Namespace }}
# RBAC cannot keep a sidecar to its own node, or to one field. This does, by the node that its pod's token names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [nodes, nodes/status, pods/status]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [secrets]
  matchConditions:
    - name: is-a-client-pod
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $context.name }}-client'
    - name: is-no-other-secret
      expression: request.resource.resource != 'secrets' || request.namespace == '{{ $context.journalNamespace }}'
  variables:
    - name: ownNodes
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - name: isSecret
      expression: request.resource.resource == 'secrets'
    - name: isPod
      expression: request.resource.resource == 'pods'
    - name: before
      expression: "dyn(request.operation == 'CREATE' ? object : oldObject)"
    - name: after
      expression: "dyn(request.operation == 'DELETE' ? oldObject : object)"
    - name: condition
      expression: "variables.isPod ? 'consul-tender/registered' : 'ConsulReady'"
    - name: conditions
      expression: "[variables.before, variables.after].map(it, it.?status.?conditions.orValue([]))"
    - name: taints
      expression: "[variables.before, variables.after].map(it, it.?spec.?taints.orValue([]))"
  validations:
    - reason: Forbidden
      message: a Consul client pod may write only to its own Node, that node's pods and that node's journal
      expression: >-
        (variables.isPod ? variables.before.spec.?nodeName.orValue('') : variables.before.metadata.name) in variables.ownNodes
    - reason: Forbidden
      message: a Consul client pod may write no Secret but its journal
      expression: >-
        !variables.isSecret || variables.after.type == 'consul-tender/journal'
    - reason: Forbidden
      message: a Consul client pod may change no field but its own condition and its own taint
      expression: >-
        variables.isSecret || [['metadata', 'managedFields'], ['spec', 'taints'], ['status', 'conditions']].all(part,
          variables.before[part[0]].all(key, key == part[1] || key in variables.after[part[0]]) &&
          variables.after[part[0]].all(key, key == part[1] ||
            key in variables.before[part[0]] && variables.before[part[0]][key] == variables.after[part[0]][key]))
    - reason: Forbidden
      message: a Consul client pod may change no condition but its own
      expression: >-
        variables.conditions[0].filter(it, it.type != variables.condition) ==
        variables.conditions[1].filter(it, it.type != variables.condition)
    - reason: Forbidden
      message: a Consul client pod may not shut a readiness gate that is open
      expression: >-
        !variables.isPod ||
        variables.conditions[0].all(it, it.type != variables.condition || it.status != 'True' ||
          variables.conditions[1].exists(now, now.type == it.type && now.status == 'True'))
    - reason: Forbidden
      message: a Consul client pod may only remove the taint consul-tender/not-ready
      expression: >-
        variables.taints[1].all(it, it in variables.taints[0]) &&
        variables.taints[0].all(it, it in variables.taints[1] || it.key == 'consul-tender/not-ready')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "tender.labels" $context | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
