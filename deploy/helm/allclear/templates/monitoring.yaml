{{- $monitoring := default dict .Values.monitoring }}
{{- define "allclear.monitored" -}}
name: {{ include "allclear.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "allclear.selector" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- if $monitoring.serviceMonitor }}
{{- $login := required "monitoring.serviceMonitor needs monitoring.loginSecret" $monitoring.loginSecret }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "allclear.monitored" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "allclear.selector" . | nindent 6 }}
  endpoints:
    - port: http
      basicAuth:
        username: {name: {{ quote $login }}, key: user}
        password: {name: {{ quote $login }}, key: password}
      {{- with .Values.tlsSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "allclear.name" $ }}.{{ $.Release.Namespace }}.svc
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "allclear.monitored" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "allclear.monitored" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  allclear.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
