{{- $name := include "paceline.name" . }}
{{- $image := printf "%s:%s" .Values.image.repository .Values.image.tag }}
{{- $tlsSecret := and .Values.api.enabled .Values.api.tls.secretName -}}
apiVersion: apps/v1
kind: Deployment
{{ include "paceline.metadata" (list . $name .Release.Namespace) }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "paceline.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "paceline.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # The variables of a Service called paceline-* would look like Paceline's own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        {{- with .Values.runAsUser }}
        runAsUser: {{ int64 . }}
        {{- end }}
        {{- with .Values.runAsGroup }}
        runAsGroup: {{ int64 . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ quote $image }}
          imagePullPolicy: {{ quote .Values.image.pullPolicy }}
          args:
            - operator
            - {{ print "--image=" $image | quote }}
            - {{ print "--image-pull-policy=" .Values.image.pullPolicy | quote }}
            {{- range .Values.imagePullSecrets }}
            - {{ print "--image-pull-secret=" .name | quote }}
            {{- end }}
            {{- if .Values.namespaced }}
            - {{ print "--namespace=" .Release.Namespace | quote }}
            {{- end }}
            - {{ print "--lease-namespace=" .Release.Namespace | quote }}
            - {{ print "--lease-name=" $name | quote }}
            - {{ print "--storage-size=" .Values.storage.size | quote }}
            {{- with .Values.storage.className }}
            - {{ print "--storage-class=" . | quote }}
            {{- end }}
            {{- with (.Values.gangScheduler).kind }}
            - {{ print "--gang-scheduler=" . | quote }}
            {{- end }}
            {{- with (.Values.gangScheduler).schedulerName }}
            - {{ print "--scheduler-name=" . | quote }}
            {{- end }}
            {{- if not .Values.networkPolicy.enabled }}
            - --network-policy=false
            {{- else if .Values.networkPolicy.metricsFrom }}
            - {{ print "--metrics-from=" (toJson .Values.networkPolicy.metricsFrom) | quote }}
            {{- end }}
            - "--host=::"
            - --http-port=8081
            {{- if .Values.api.enabled }}
            - --api-port=8080
            {{- range .Values.api.tls.names }}
            - {{ print "--tls-name=" . | quote }}
            {{- end }}
            {{- end }}
            {{- if eq (toString .Values.encryption) "none" }}
            - --require-tls=false
            {{- end }}
            {{- if $tlsSecret }}
            - --tls-cert=/etc/paceline/tls/tls.crt
            - --tls-key=/etc/paceline/tls/tls.key
            {{- end }}
          {{- if eq (toString .Values.logFormat) "json" }}
          env:
            - {name: PACELINE_LOG_FORMAT, value: json}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8081}
            {{- if .Values.api.enabled }}
            - {name: api, containerPort: 8080}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if .Values.api.enabled }}
          # Requests keep coming until every node has seen the pod leave the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- if $tlsSecret }}
          volumeMounts:
            - {name: tls, mountPath: /etc/paceline/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ quote $tlsSecret }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "paceline.selector" . | nindent 14 }}
        {{- end }}
