{{- $external := .Values.nats.urls }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tlsSecret) }}
{{- $users := required "usersSecret must name a Secret with the key users.yaml" .Values.usersSecret }}
{{- $secrets := dict "users" $users "tls" .Values.tlsSecret "webhook" .Values.webhooks.secret "slack" (.Values.slack).urlSecret "nats-creds" .Values.nats.credsSecret "nats-ca" .Values.nats.caSecret }}
{{- $guard := include "allclear.guard" . }}
{{- /* The data folder beside an external NATS holds only copies, and must not stop a scale-down. */}}
{{- $annotations := dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "data" }}
{{- if $guard }}
{{- /* A replica leaves its node last, so that it answers for the others. */}}
{{- $_ := set $annotations "allclear.io/drain-order" "1000000" }}
{{- end }}
{{- if and .Values.webhooks.urls .Values.webhooks.urlSecret }}
{{- fail "give webhooks.urls or webhooks.urlSecret, not both" }}
{{- end }}
{{- if or .Values.webhooks.urlSecret .Values.webhooks.alertUrlSecret }}
{{- $_ := required "a webhook needs webhooks.secret, which signs it" .Values.webhooks.secret }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "allclear.metadata" . | nindent 2 }}
spec:
  {{- if $external }}
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- else }}
  replicas: 1
  strategy:
    type: Recreate # one process owns the volume
  {{- end }}
  selector:
    matchLabels:
      {{- include "allclear.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "allclear.selector" . | nindent 8 }}
      annotations: {{ toJson (mergeOverwrite $annotations (default dict .Values.podAnnotations)) }}
    spec:
      serviceAccountName: {{ include "allclear.name" . }}
      # A Service named allclear would set ALLCLEAR_* variables, which are read as flags.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (.Values.affinity).podAntiAffinity }}
        # Preferred, so that an evicted replica finds a place even when only one node is open.
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "allclear.selector" . | nindent 20 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: allclear
          image: {{ quote .Values.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args:
            - serve
            - --http=0.0.0.0:8080
            - --data-dir=/data
            - --users=/etc/allclear/users/users.yaml
            - {{ print "--cluster=" .Values.cluster | quote }}
            - {{ print "--retain=" .Values.retain | quote }}
            {{- if $external }}
            - {{ print "--nats=" (join "," $external) | quote }}
            {{- else }}
            - --listen=0.0.0.0:4222
            {{- end }}
            {{- if .Values.nats.credsSecret }}
            - --nats-creds=/etc/allclear/nats-creds/nats.creds
            {{- end }}
            {{- if .Values.nats.caSecret }}
            - --nats-ca=/etc/allclear/nats-ca/ca.crt
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-cert=/etc/allclear/tls/tls.crt
            - --tls-key=/etc/allclear/tls/tls.key
            {{- end }}
            {{- if .Values.allowDrain }}
            - --allow-drain
            {{- end }}
            {{- if .Values.requireNodeCheck }}
            - --require-node-check
            {{- end }}
            {{- if .Values.nodeConditions }}
            - --node-conditions
            {{- end }}
            {{- if $guard }}
            - --guard={{ $guard }}
            - --guard-listen=0.0.0.0:9443
            - {{ print "--guard-image=" .Values.image | quote }}
            - {{ print "--namespace=" .Release.Namespace | quote }}
            {{- with .Values.guard.patience }}
            - {{ print "--guard-patience=" . | quote }}
            {{- end }}
            {{- with .Values.guard.nodes }}
            - {{ print "--guard-nodes=" . | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.webhooks.urls }}
            - {{ print "--webhook=" . | quote }}
            {{- end }}
            {{- if .Values.webhooks.secret }}
            - --webhook-secret-file=/etc/allclear/webhook/secret
            {{- end }}
            {{- if (.Values.slack).urlSecret }}
            - --slack-webhook-file=/etc/allclear/slack/url
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- with .Values.nats.loginSecret }}
            - name: ALLCLEAR_NATS_USER
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: user}
            - name: ALLCLEAR_NATS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: password}
            {{- end }}
            {{- range $variable, $secret := dict "ALLCLEAR_WEBHOOK" .Values.webhooks.urlSecret "ALLCLEAR_ALERT_WEBHOOK" .Values.webhooks.alertUrlSecret }}
            {{- if $secret }}
            - name: {{ $variable }}
              valueFrom:
                secretKeyRef: {name: {{ quote $secret }}, key: url}
            {{- end }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if not $external }}
            - {name: nats, containerPort: 4222}
            {{- end }}
            {{- if $guard }}
            - {name: guard, containerPort: 9443}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /etc/allclear/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: data
          {{- if $external }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ include "allclear.name" . }}}
          {{- end }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
        {{- end }}
        {{- end }}
