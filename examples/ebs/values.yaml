# Swaps Holdfast into the aws-ebs-csi-driver chart (checked with 2.70.0).
# For a trial that holds nothing, add observe.yaml.
sidecars:
  attacher:
    # The chart puts image.containerRegistry, if you set it, in front of this.
    image:
      repository: registry.example.com/holdfast
      tag: devel
    additionalArgs:
      - --detach-gate=enforce
      # Drains do not wait for the settle window.
      - --settle-exempt=drained
      # Where the chart's metrics Service looks, if controller.enableMetrics is on.
      - --http-endpoint=0.0.0.0:3303
      # docs/rules.md says more of each of these.
      # Pods leave a stopped machine unaided. Risk: a wrong shutdown taint evicts them. Needs deploy/opt-in.
      # - --fail-over-stopped-nodes
      # Pods with a dead mount are evicted. Risk: restarts that nobody asked for, and a brief taint. Needs deploy/opt-in.
      # - --restart-pods
      # A deleted Node's volumes stay attached while the backend cannot be queried. Risk: an operator may have to allow each detach.
      # - --unconfirmed-detach=hold
    env:
      # Keeps a burst of garbage within the chart's limit of 256 MiB.
      - name: GOMEMLIMIT
        value: 200MiB
      # What the chart gives the driver by default. IRSA and Pod Identity need none of it.
      - name: AWS_ACCESS_KEY_ID
        valueFrom: {secretKeyRef: {name: aws-secret, key: key_id, optional: true}}
      - name: AWS_SECRET_ACCESS_KEY
        valueFrom: {secretKeyRef: {name: aws-secret, key: access_key, optional: true}}
      - name: AWS_EC2_ENDPOINT
        valueFrom: {configMapKeyRef: {name: aws-meta, key: endpoint, optional: true}}
    additionalClusterRoleRules:
      # Required, with the next two rules. The gate, drift repair and lost nodes.
      - apiGroups: [""]
        resources: [nodes]
        verbs: [get, list, watch]
      # The InUse check, hand-back and lost nodes.
      - apiGroups: [""]
        resources: [pods]
        verbs: [list]
      - apiGroups: [""]
        resources: [persistentvolumeclaims]
        verbs: [get]
      # Free the volumes of lost nodes.
      - apiGroups: [storage.k8s.io]
        resources: [volumeattachments]
        verbs: [delete]
      # Notice failovers of the controller managers.
      - apiGroups: [coordination.k8s.io]
        resources: [leases]
        resourceNames: [kube-controller-manager, cloud-controller-manager]
        verbs: [get, list, watch]
      # Get a handed-back VolumeAttachment back in seconds: make it again, or remind the
      # controller manager of its pod. The second also marks pods that have a dead mount.
      - apiGroups: [storage.k8s.io]
        resources: [volumeattachments]
        verbs: [create]
      - apiGroups: [""]
        resources: [pods/status]
        verbs: [patch]
      # kubectl holdfast freeze is an annotation on the CSIDriver.
      - apiGroups: [storage.k8s.io]
        resources: [csidrivers]
        verbs: [get, list, watch]
      # Explain holds and repairs.
      - apiGroups: [""]
        resources: [events]
        verbs: [create, patch]
controller:
  # Helm replaces lists: add any tolerations that you have set. The first two are the chart's.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {operator: Exists, effect: NoExecute, tolerationSeconds: 300}
    # Only Holdfast removes this taint, so it must not keep Holdfast from running.
    - {key: holdfast.csi/dead-mount, operator: Exists, effect: NoSchedule}
  podAnnotations:
    # These containers get neither IRSA nor Pod Identity. It is the chart's list without csi-attacher.
    # This replaces a list of your own: add its containers here.
    eks.amazonaws.com/skip-containers: csi-provisioner,csi-snapshotter,csi-resizer,volumemodifier,csi-external-health-monitor-controller,liveness-probe
    # The chart gives its AWS settings to the driver's container only, and takes no
    # template for the attacher's. It does run this one, in every install and upgrade.
    # It stops Helm if the two would reach EC2 differently, and otherwise leaves an empty annotation.
    holdfast.csi/aws-check: |-
      {{- $attacher := .Values.sidecars.attacher }}
      {{- $annotations := .Values.controller.podAnnotations }}
      {{- $args := join " " $attacher.additionalArgs }}
      {{- $isStock := and (hasSuffix "/csi-attacher" $attacher.image.repository) (not (regexMatch "-(detach|settle)-" $args)) }}
      {{- $probeFlag := regexFindAll "-detach-probe[= ][a-z0-9]+" $args -1 | last | default "" }}
      {{- if not (or $isStock (hasSuffix "off" $probeFlag)) }}
        {{- $corrections := dict }}

        {{- /* IRSA and Pod Identity. From 2.70.0 on, the chart's default list has the attacher. */}}
        {{- $skipKey := "eks.amazonaws.com/skip-containers" }}
        {{- $skipped := list }}
        {{- if hasKey $annotations $skipKey }}
          {{- $skipped = splitList "," (tpl (get $annotations $skipKey | default "" | toString) $) }}
        {{- else if semverCompare ">=2.70.0-0" .Chart.Version }}
          {{- $skipped = list "csi-provisioner" "csi-attacher" "csi-snapshotter" "csi-resizer" "volumemodifier" "csi-external-health-monitor-controller" "liveness-probe" }}
        {{- end }}
        {{- if and (has "csi-attacher" $skipped) (not (has "ebs-plugin" $skipped)) }}
          {{- $_ := set $corrections "controller" (dict "podAnnotations" (dict $skipKey (join "," (without $skipped "csi-attacher")))) }}
        {{- end }}

        {{- /* The driver's variables, in the chart's order. */}}
        {{- $driverEnv := list (dict "name" "CSI_NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName"))) }}
        {{- with $secret := .Values.awsAccessSecret }}
          {{- range $name, $key := dict "AWS_ACCESS_KEY_ID" .keyId "AWS_SECRET_ACCESS_KEY" .accessKey }}
            {{- $driverEnv = append $driverEnv (dict "name" $name "valueFrom" (dict "secretKeyRef" (dict "name" $secret.name "key" $key "optional" true))) }}
          {{- end }}
        {{- end }}
        {{- $driverEnv = append $driverEnv (dict "name" "AWS_EC2_ENDPOINT" "valueFrom" (dict "configMapKeyRef" (dict "name" "aws-meta" "key" "endpoint" "optional" true))) }}
        {{- with .Values.controller.region }}
          {{- $driverEnv = append $driverEnv (dict "name" "AWS_REGION" "value" .) }}
        {{- end }}
        {{- $driverEnv = concat $driverEnv (default list .Values.controller.env) }}
        {{- if .Values.fips }}
          {{- $driverEnv = concat $driverEnv (list (dict "name" "AWS_USE_FIPS_ENDPOINT" "value" "true") (dict "name" "GODEBUG" "value" "fips140=on")) }}
        {{- end }}
        {{- /* From 2.67.0 on, the chart gives the attacher this variable itself. */}}
        {{- $setByChart := ternary (list "GODEBUG") list (and (not (empty .Values.fips)) (semverCompare ">=2.67.0-0" .Chart.Version)) }}

        {{- /* In reverse, because the last duplicate wins and $(NAME) refers to an earlier variable. */}}
        {{- $awsPattern := "^(AWS_.*|GODEBUG|SSL_CERT_.*|(?i:https?_proxy|no_proxy))$" }}
        {{- $expected := dict }}
        {{- $expectedEnv := list }}
        {{- $references := "" }}
        {{- range reverse $driverEnv }}
          {{- $isNeeded := or (regexMatch $awsPattern .name) (contains (printf "$(%s)" .name) $references) }}
          {{- if and $isNeeded (not (hasKey $expected .name)) (not (has .name $setByChart)) }}
            {{- $_ := set $expected .name . }}
            {{- $expectedEnv = prepend $expectedEnv . }}
            {{- $references = cat $references .value }}
          {{- end }}
        {{- end }}

        {{- /* Files. The attacher mounts only the socket's directory, and the tokens that Kubernetes and EKS inject. */}}
        {{- $ignoredKey := "holdfast.csi/aws-ignored-paths" }}
        {{- $ignoredPaths := get $annotations $ignoredKey | default "" | nospace | splitList "," }}
        {{- $missingPaths := list }}
        {{- range .Values.controller.volumeMounts }}
          {{- $missingPaths = append $missingPaths .mountPath }}
        {{- end }}
        {{- range $expectedEnv }}
          {{- if and .value (regexMatch "^(AWS_CA_BUNDLE|AWS_.*_FILE|SSL_CERT_.*)$" .name) }}
            {{- if not (regexMatch "^/var/(lib/csi/sockets/pluginproxy|run/secrets)(/|$)" .value) }}
              {{- $missingPaths = append $missingPaths .value }}
            {{- end }}
          {{- end }}
        {{- end }}
        {{- range $ignoredPaths }}{{ $missingPaths = without $missingPaths . }}{{ end }}
        {{- if $missingPaths }}
          {{- fail (cat "Only the driver can read" (join "," (uniq $missingPaths)) "(controller.volumeMounts, controller.env)."
                "If Holdfast needs these files to reach EC2, share them as docs/ebs.md describes."
                "Otherwise list the paths in controller.podAnnotations under" $ignoredKey) }}
        {{- end }}

        {{- $actual := dict }}
        {{- $otherEnv := list }}
        {{- range $attacher.env }}
          {{- /* A driver with no region discovers one, and the attacher may be given it. */}}
          {{- $isAWSSetting := and (regexMatch $awsPattern .name) (not (regexMatch "^AWS_(DEFAULT_)?REGION$" .name)) }}
          {{- if or $isAWSSetting (hasKey $expected .name) }}{{ $_ := set $actual .name . }}{{ else }}{{ $otherEnv = append $otherEnv . }}{{ end }}
        {{- end }}
        {{- /* The SDK ignores AWS_STS_REGIONAL_ENDPOINTS. */}}
        {{- range $name := without (concat (keys $actual) (keys $expected)) "AWS_STS_REGIONAL_ENDPOINTS" }}
          {{- /* A driver with no Secret has a role, and the attacher's references are optional. */}}
          {{- $isUnusedKey := and (has $name (list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY")) (not (hasKey $expected $name)) (dig $name "valueFrom" "secretKeyRef" "optional" false $actual) }}
          {{- if and (not $isUnusedKey) (ne (toJson (get $actual $name)) (toJson (get $expected $name))) }}
            {{- $_ := set $corrections "sidecars" (dict "attacher" (dict "env" (concat $otherEnv $expectedEnv))) }}
          {{- end }}
        {{- end }}
        {{- if $corrections }}
          {{- fail (printf "Holdfast needs the driver's AWS settings. Save these values, and pass them as the last -f:\n\n%s\n" (toYaml $corrections)) }}
        {{- end }}
      {{- end }}
