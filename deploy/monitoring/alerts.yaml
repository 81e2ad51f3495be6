# Prometheus rules. Each alert has a section in docs/runbook.md.
groups:
  - name: holdfast
    rules:
      # A replica that is down has no series, so this goes by those of the last day. `up` would not name the driver.
      - alert: HoldfastDown
        expr: max by (job, driver) (max_over_time(holdfast_build_info[1d])) unless max by (job, driver) (holdfast_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica is up, so nothing is attached, detached or protected.
          runbook: docs/runbook.md#holdfastdown
      # HoldfastDown needs a series from the last day. This covers a first start that fails, and a longer outage.
      - alert: HoldfastAbsent
        expr: absent_over_time(holdfast_build_info[1d])
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no metrics from any Holdfast replica, so no other alert can fire.
          runbook: docs/runbook.md#holdfastabsent
      - alert: HoldfastNoLeader
        expr: max by (job) (holdfast_leading) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so nothing is attached or detached.
          runbook: docs/runbook.md#holdfastnoleader
      - alert: HoldfastVolumeDropped
        expr: sum by (job) (increase(holdfast_drift_total{step="found"}[30m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The backend detached volumes outside Kubernetes. Their pods need a restart.
          runbook: docs/runbook.md#holdfastvolumedropped
      - alert: HoldfastRepairStuck
        expr: max by (job) (holdfast_repairs_pending) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A volume that the backend dropped cannot be attached again.
          runbook: docs/runbook.md#holdfastrepairstuck
      - alert: HoldfastWrongDeletion
        expr: sum by (job) (increase(holdfast_deletions_in_use_total{outcome="handed_back"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something deleted the VolumeAttachments of volumes in use. They stay attached.
          runbook: docs/runbook.md#holdfastwrongdeletion
      - alert: HoldfastWouldHaveHeld
        expr: sum by (job) (increase(holdfast_deletions_in_use_total{outcome="detached"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Observe mode let a volume in use be detached.
          runbook: docs/runbook.md#holdfastwouldhaveheld
      - alert: HoldfastDetachHeldLong
        expr: max by (job) (holdfast_oldest_hold_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: A detach has been held for more than 15 minutes.
          runbook: docs/runbook.md#holdfastdetachheldlong
      - alert: HoldfastAttachWaiting
        expr: max by (job) (holdfast_waiting_attaches) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Attaches have been waiting for 15 minutes for another node to let go.
          runbook: docs/runbook.md#holdfastattachwaiting
      - alert: HoldfastProbesFailing
        expr: sum by (job) (rate(holdfast_probes_total{result="failed"}[10m])) / sum by (job) (rate(holdfast_probes_total[10m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most probes of the backend fail, which holds detaches.
          runbook: docs/runbook.md#holdfastprobesfailing
      # Only the leader has this series, about 10 s after its election. The range bridges a change of leader.
      - alert: HoldfastProbeMissing
        expr: max by (job) (max_over_time(holdfast_feature_off{feature="probe",cause="cloud"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The attacher has no usable AWS credentials, region or IAM permission, so detaches are not checked against EC2.
          runbook: docs/runbook.md#holdfastprobemissing
      - alert: HoldfastListingsFailing
        expr: sum by (job) (increase(holdfast_listings_total{result="failed"}[15m])) > 0 unless sum by (job) (increase(holdfast_listings_total{result="ok"}[15m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The backend cannot be listed, so drift goes unnoticed.
          runbook: docs/runbook.md#holdfastlistingsfailing
      - alert: HoldfastPermissionMissing
        expr: max by (job, feature) (holdfast_feature_off{cause="permission"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A protection is off for lack of a permission.
          runbook: docs/runbook.md#holdfastpermissionmissing
      - alert: HoldfastUnreadableRecord
        expr: max by (job) (holdfast_unreadable_records) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A kept attachment record is damaged or from a later release, and holds its volume.
          runbook: docs/runbook.md#holdfastunreadablerecord
      - alert: HoldfastUnaccountedAttachment
        expr: max by (job) (holdfast_unaccounted_attachments) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: The backend has one of our volumes attached, and Kubernetes does not know.
          runbook: docs/runbook.md#holdfastunaccountedattachment
      - alert: HoldfastOutage
        expr: max by (job) (holdfast_outage_nodes) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Many nodes are down at once. Their machines may still run, so their detaches are held.
          runbook: docs/runbook.md#holdfastoutage
      - alert: HoldfastNodeFailedOver
        expr: sum by (job) (increase(holdfast_node_taints_total{step="added"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A machine has stopped, and Holdfast has tainted its node so that its pods move.
          runbook: docs/runbook.md#holdfastnodefailedover
      - alert: HoldfastPodsEvicted
        expr: sum by (job) (increase(holdfast_pod_evictions_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: Holdfast has evicted pods whose mount had gone bad.
          runbook: docs/runbook.md#holdfastpodsevicted
      - alert: HoldfastEvictionBlocked
        expr: max by (job) (holdfast_blocked_evictions) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A pod with a dead mount cannot be evicted.
          runbook: docs/runbook.md#holdfastevictionblocked
      - alert: HoldfastAttachFailing
        expr: max by (job) (holdfast_oldest_failing_seconds{work="attach"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An attach keeps failing.
          runbook: docs/runbook.md#holdfastattachfailing
      - alert: HoldfastDetachFailing
        expr: max by (job) (holdfast_oldest_failing_seconds{work="detach"}) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A detach keeps failing.
          runbook: docs/runbook.md#holdfastdetachfailing
      - alert: HoldfastCallHanging
        expr: max by (job) (max_over_time(holdfast_oldest_call_seconds[5m])) > 240
        labels: {severity: warning}
        annotations:
          summary: A Publish or Unpublish has had no answer for 4 minutes.
          runbook: docs/runbook.md#holdfastcallhanging
      - alert: HoldfastProbeBlind
        expr: max by (job) (holdfast_probe_blind) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The probe sees none of our volumes, so it protects nothing.
          runbook: docs/runbook.md#holdfastprobeblind
      - alert: HoldfastFreezeHoldsDetaches
        expr: max by (job) (holdfast_held_detaches{reason="Frozen"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A freeze is holding detaches, so pods cannot move.
          runbook: docs/runbook.md#holdfastfreezeholdsdetaches
      - alert: HoldfastFreezeDamaged
        expr: max by (job) (holdfast_freeze_damaged) > 0
        labels: {severity: warning}
        annotations:
          summary: The freeze annotation cannot be understood, so it holds detaches for only an hour after it was written.
          runbook: docs/runbook.md#holdfastfreezedamaged
