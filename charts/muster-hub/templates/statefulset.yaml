{{- if and (gt (int .Values.replicas) 1) (not (and .Values.databaseSecret .Values.keysSecret)) }}
{{- fail "more than one replica needs databaseSecret and keysSecret, or each would be a hub of its own" }}
{{- end }}
{{- $git := .Values.git }}
{{- $tls := include "muster-hub.tlsSecret" . }}
{{- /* `helm upgrade --reuse-values` leaves out the defaults of values that the installed chart lacks. */}}
{{- $sources := .Values.sources | default dict }}
{{- $secrets := dict "git" $git.secret "keys" .Values.keysSecret "sources" $sources.secret }}
{{- $mirrors := list }}
{{- range $sources.mirrors }}
{{- $mirrors = append $mirrors (printf "%s=%s" .from .to) }}
{{- end }}
{{- $env := dict
  "MUSTER_REPO" $git.repo
  "MUSTER_BRANCH" $git.branch
  "MUSTER_PATH" $git.path
  "MUSTER_POLL" $git.poll
  "MUSTER_GITHUB_APP_ID" $git.githubAppId
  "MUSTER_GIT_STATUS" $git.status
  "MUSTER_MIRRORS" (join "," $mirrors)
  "MUSTER_URL" (include "muster-hub.url" .)
  "MUSTER_FAILOVER_AFTER" .Values.delays.failoverAfter
  "MUSTER_FAILBACK_AFTER" .Values.delays.failbackAfter
  "MUSTER_UNSCHEDULABLE_AFTER" .Values.delays.unschedulableAfter
  "MUSTER_LEASE_DURATION" .Values.leaderElection.leaseDuration
  "MUSTER_DNS_LISTEN" (ternary "0.0.0.0:5353" "" .Values.dns.enabled)
  "MUSTER_DNS_CLUSTERS" .Values.dns.clusters
  "MUSTER_STATE" "/var/lib/muster"
  "MUSTER_CONFIG" "/var/lib/muster/admin.yaml"
  "MUSTER_LISTEN" "0.0.0.0:8443"
  "MUSTER_METRICS_LISTEN" "0.0.0.0:9090"
  "MUSTER_LOG_FORMAT" "json"
}}
{{- range $name, $key := dict
  "GIT_TOKEN" $git.tokenKey
  "GIT_SSH_KEY" $git.sshKey
  "GIT_KNOWN_HOSTS" $git.knownHostsKey
  "GIT_CA" $git.caKey
  "GITHUB_APP_KEY" $git.githubAppKey
  "WEBHOOK_SECRET" $git.webhookSecretKey
  "GIT_ALLOWED_SIGNERS" $git.allowedSignersKey
  "GIT_PGP_KEYS" $git.pgpKeysKey
}}
{{- if $key }}
{{- $_ := required "git.secret must name the Secret that has these keys" $git.secret }}
{{- $_ := set $env (printf "MUSTER_%s_FILE" $name) (printf "/etc/muster/git/%s" $key) }}
{{- end }}
{{- end }}
{{- if $sources.secret }}
{{- $_ := set $env "MUSTER_CREDENTIALS" "/etc/muster/sources/credentials.yaml" }}
{{- end }}
{{- if .Values.keysSecret }}
{{- $_ := set $env "MUSTER_KEYS_FILE" "/etc/muster/keys/keys.json" }}
{{- end }}
{{- if .Values.ingress.enabled }}
{{- $_ := merge $env (dict "MUSTER_PLAIN_HTTP" "true" "MUSTER_PROXY_HOPS" "1") }}
{{- else if $tls }}
{{- $_ := set $secrets "tls" $tls }}
{{- $_ := merge $env (dict "MUSTER_TLS_CERT_FILE" "/etc/muster/tls/tls.crt" "MUSTER_TLS_KEY_FILE" "/etc/muster/tls/tls.key") }}
{{- end }}
{{- with .Values.tls.caKey }}
{{- $_ := set $secrets "tls" (required "tls.caKey needs tls.secret or certManager" $tls) }}
{{- $_ := set $env "MUSTER_TLS_CA_FILE" (printf "/etc/muster/tls/%s" .) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster-hub
  {{- include "muster-hub.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: muster-hub-metrics
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: muster-hub}
  template:
    metadata:
      labels: {{- merge (dict "app.kubernetes.io/name" "muster-hub") .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # The hub never talks to Kubernetes.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: muster-hub}
      containers:
        - name: hub
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [hub]
          env:
            - name: MUSTER_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with .Values.databaseSecret }}
            - name: MUSTER_DATABASE
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
            {{- end }}
            {{- include "muster-hub.env" (list $env .Values) | trim | nindent 12 }}
          ports:
            - {name: hub, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
            {{- if .Values.dns.enabled }}
            - {name: dns, containerPort: 5353, protocol: UDP}
            - {name: dns-tcp, containerPort: 5353, protocol: TCP}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
            - {name: tmp, mountPath: /tmp}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /etc/muster/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- if .Values.disruptionBudget }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster-hub
  {{- include "muster-hub.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: muster-hub}
{{- end }}
