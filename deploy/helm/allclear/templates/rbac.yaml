{{- $name := printf "%s:%s" .Release.Namespace (include "allclear.name" .) -}}
{{- $guard := include "allclear.guard" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "allclear.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - {apiGroups: [""], resources: [nodes, replicationcontrollers], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get, list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  {{- if .Values.allowDrain }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
  {{- end }}
  {{- /* Values that an upgrade reuses may lack scaleWorkloads. */}}
  {{- if and .Values.allowDrain (ne (toString .Values.scaleWorkloads) "false") }}
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [patch]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  {{- end }}
  {{- if and .Values.gentle (not .Values.allowDrain) }}
  {{- fail "gentle needs allowDrain" }}
  {{- end }}
  {{- if $guard }}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [allclear-guard], verbs: [list, watch, update]}
  {{- end }}
  {{- if contains "gentle" $guard }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if or .Values.gentle (contains "gentle" $guard) }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  - {apiGroups: [""], resources: [services, resourcequotas], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list]}
  {{- end }}
  {{- if .Values.nodeConditions }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if and .Values.requireNodeCheck (not .Values.nodeList) (not .Values.nodeCheck) }}
  {{- fail "requireNodeCheck needs nodeList or nodeCheck" }}
  {{- end }}
  {{- if .Values.nodeList }}
  - {apiGroups: [""], resources: [nodes/pods, nodes/metrics], verbs: [get]}
  {{- end }}
  {{- if .Values.nodeCheck }}
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
{{ include "allclear.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
{{ include "allclear.subjects" . }}
{{- if contains "hold" $guard }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}:guard
  namespace: {{ .Release.Namespace | quote }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}:guard
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ print $name ":guard" | quote }}}
{{ include "allclear.subjects" . }}
{{- end }}
