{{- if include "allclear.guard" . }}
# The replicas add the path, which ends in a secret, and the caBundle. The guard's pods go with this object.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: allclear-guard
  labels:
    {{- include "allclear.selector" . | nindent 4 }}
webhooks:
  - name: guard.allclear.io
    clientConfig:
      service:
        name: {{ include "allclear.name" . }}
        namespace: {{ .Release.Namespace | quote }}
        port: 9443
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], scope: "*"}
    failurePolicy: Ignore
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
{{- end }}
