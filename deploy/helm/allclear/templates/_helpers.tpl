{{- define "allclear.name" -}}
{{ ternary .Release.Name (printf "%s-allclear" .Release.Name) (contains "allclear" .Release.Name) }}
{{- end }}

{{- define "allclear.selector" -}}
app.kubernetes.io/name: allclear
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "allclear.metadata" -}}
name: {{ include "allclear.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "allclear.selector" . | nindent 2 }}
{{- end }}

{{- define "allclear.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "allclear.name" . }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* The value of --guard, which is empty if the guard is off. Values that an upgrade reuses may have no guard. */}}
{{- define "allclear.guard" -}}
{{- if (.Values.guard).enabled }}
{{- $parts := list (ternary "" "gentle" (not .Values.guard.gentle)) (ternary "" "hold" (not .Values.guard.hold)) }}
{{- compact $parts | join "," | required "guard.enabled needs guard.gentle or guard.hold" }}
{{- end }}
{{- end }}
