apiVersion: v1
kind: Service
metadata:
  {{- include "allclear.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "allclear.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    {{- if not .Values.nats.urls }}
    - {name: nats, port: 4222, targetPort: nats}
    {{- end }}
    {{- if include "allclear.guard" . }}
    - {name: guard, port: 9443, targetPort: guard}
    {{- end }}
