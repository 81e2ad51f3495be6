# Run with: promtool test rules alerts_test.yaml
# Each alert fires for the job "bad", and not for "good".
rule_files: [alerts.yaml]
tests:
  # A failed scrape, or a target that has gone, marks its series stale.
  - interval: 1m
    input_series:
      - {series: 'holdfast_build_info{job="bad",driver="ebs",instance="a"}', values: 1x5 stale}
      - {series: 'holdfast_build_info{job="bad",driver="ebs",instance="b"}', values: 1x10 stale}
      # Another driver, even under the same job, neither hides that nor is blamed.
      - {series: 'holdfast_build_info{job="bad",driver="cinder",instance="c"}', values: 1x1500}
      # The leader has gone, and the standby is up.
      - {series: 'holdfast_build_info{job="good",driver="ebs",instance="a"}', values: 1x5 stale}
      - {series: 'holdfast_build_info{job="good",driver="ebs",instance="b"}', values: 1x1500}
      - {series: 'holdfast_leading{job="good",instance="b"}', values: 0x1500}
      # The only replica is replaced by another version within three minutes.
      - {series: 'holdfast_build_info{job="upgraded",driver="ebs",instance="a",version="1"}', values: 1x13 stale}
      - {series: 'holdfast_build_info{job="upgraded",driver="ebs",instance="b",version="2"}', values: _x17 1x1500}
    alert_rule_test:
      - {alertname: HoldfastDown, eval_time: 15m}
      - alertname: HoldfastDown
        eval_time: 16m
        exp_alerts: &down
          - exp_labels: {job: bad, driver: ebs, severity: critical}
            exp_annotations:
              summary: No replica is up, so nothing is attached, detached or protected.
              runbook: docs/runbook.md#holdfastdown
      - {alertname: HoldfastDown, eval_time: 20m, exp_alerts: *down}
      - {alertname: HoldfastDown, eval_time: 24h, exp_alerts: *down}
      # A driver that was removed on purpose is forgotten.
      - {alertname: HoldfastDown, eval_time: 25h}
  # Series can also just end, as behind a remote write. The alert ends when a replica is back.
  - interval: 1m
    input_series:
      - {series: 'holdfast_build_info{job="bad",driver="ebs",instance="a"}', values: 1x10}
      - {series: 'holdfast_build_info{job="bad",driver="ebs",instance="b"}', values: _x30 1x10}
    alert_rule_test:
      - {alertname: HoldfastDown, eval_time: 25m, exp_alerts: *down}
      - {alertname: HoldfastDown, eval_time: 30m}
  - interval: 1m
    input_series:
      - {series: 'holdfast_leading{job="bad"}', values: 0x40}
      - {series: 'holdfast_leading{job="good"}', values: 1x40}
    alert_rule_test:
      - alertname: HoldfastNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: No replica leads, so nothing is attached or detached.
              runbook: docs/runbook.md#holdfastnoleader
  - interval: 1m
    input_series:
      - {series: 'holdfast_drift_total{job="bad",step="found"}', values: 0x20 3x20}
      - {series: 'holdfast_drift_total{job="good",step="found"}', values: 3x40}
    alert_rule_test:
      - alertname: HoldfastVolumeDropped
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: The backend detached volumes outside Kubernetes. Their pods need a restart.
              runbook: docs/runbook.md#holdfastvolumedropped
  - interval: 1m
    input_series:
      - {series: 'holdfast_repairs_pending{job="bad"}', values: 1x40}
      - {series: 'holdfast_repairs_pending{job="good"}', values: 0x25 1x15}
    alert_rule_test:
      - alertname: HoldfastRepairStuck
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: A volume that the backend dropped cannot be attached again.
              runbook: docs/runbook.md#holdfastrepairstuck
  - interval: 1m
    input_series:
      - {series: 'holdfast_deletions_in_use_total{job="bad",outcome="handed_back"}', values: 0x20 30x20}
      - {series: 'holdfast_deletions_in_use_total{job="good",outcome="handed_back"}', values: 30x40}
    alert_rule_test:
      - alertname: HoldfastWrongDeletion
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: Something deleted the VolumeAttachments of volumes in use. They stay attached.
              runbook: docs/runbook.md#holdfastwrongdeletion
  - interval: 1m
    input_series:
      - {series: 'holdfast_deletions_in_use_total{job="bad",outcome="detached"}', values: 0x20 1x20}
      - {series: 'holdfast_deletions_in_use_total{job="good",outcome="handed_back"}', values: 0x20 1x20}
    alert_rule_test:
      - alertname: HoldfastWouldHaveHeld
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: Observe mode let a volume in use be detached.
              runbook: docs/runbook.md#holdfastwouldhaveheld
  - interval: 1m
    input_series:
      - {series: 'holdfast_oldest_hold_seconds{job="bad"}', values: 0+60x40}
      - {series: 'holdfast_oldest_hold_seconds{job="good"}', values: 270x40}
    alert_rule_test:
      - alertname: HoldfastDetachHeldLong
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A detach has been held for more than 15 minutes.
              runbook: docs/runbook.md#holdfastdetachheldlong
  - interval: 1m
    input_series:
      - {series: 'holdfast_waiting_attaches{job="bad"}', values: 2x40}
      - {series: 'holdfast_waiting_attaches{job="good"}', values: 0x20 2x20}
    alert_rule_test:
      - alertname: HoldfastAttachWaiting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: Attaches have been waiting for 15 minutes for another node to let go.
              runbook: docs/runbook.md#holdfastattachwaiting
  - interval: 1m
    input_series:
      - {series: 'holdfast_probes_total{job="bad",result="failed"}', values: 0+9x40}
      - {series: 'holdfast_probes_total{job="bad",result="gone"}', values: 0+1x40}
      - {series: 'holdfast_probes_total{job="good",result="failed"}', values: 0+1x40}
      - {series: 'holdfast_probes_total{job="good",result="gone"}', values: 0+2x40}
    alert_rule_test:
      - alertname: HoldfastProbesFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: Most probes of the backend fail, which holds detaches.
              runbook: docs/runbook.md#holdfastprobesfailing
  - interval: 1m
    input_series:
      - {series: 'holdfast_listings_total{job="bad",result="failed"}', values: 0+1x40}
      - {series: 'holdfast_listings_total{job="bad",result="ok"}', values: 7x40}
      - {series: 'holdfast_listings_total{job="good",result="failed"}', values: 0+1x40}
      - {series: 'holdfast_listings_total{job="good",result="ok"}', values: 0+1x40}
    alert_rule_test:
      - alertname: HoldfastListingsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The backend cannot be listed, so drift goes unnoticed.
              runbook: docs/runbook.md#holdfastlistingsfailing
  - interval: 1m
    input_series:
      - {series: 'holdfast_feature_off{job="bad",cause="permission",feature="lost-nodes"}', values: 1x40}
      - {series: 'holdfast_feature_off{job="good",cause="flag",feature="hand-back"}', values: 1x40}
    alert_rule_test:
      - alertname: HoldfastPermissionMissing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning, feature: lost-nodes}
            exp_annotations:
              summary: A protection is off for lack of a permission.
              runbook: docs/runbook.md#holdfastpermissionmissing
  - interval: 1m
    input_series:
      - {series: 'holdfast_unreadable_records{job="bad"}', values: 1x40}
      - {series: 'holdfast_unreadable_records{job="good"}', values: 0x40}
    alert_rule_test:
      - alertname: HoldfastUnreadableRecord
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A kept attachment record is damaged or from a later release, and holds its volume.
              runbook: docs/runbook.md#holdfastunreadablerecord
  - interval: 1m
    input_series:
      - {series: 'holdfast_unaccounted_attachments{job="bad"}', values: 1x40}
      - {series: 'holdfast_unaccounted_attachments{job="good"}', values: 0x40}
    alert_rule_test:
      - alertname: HoldfastUnaccountedAttachment
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: info}
            exp_annotations:
              summary: The backend has one of our volumes attached, and Kubernetes does not know.
              runbook: docs/runbook.md#holdfastunaccountedattachment
  - interval: 1m
    input_series:
      - {series: 'holdfast_outage_nodes{job="bad"}', values: 0x25 20x15}
      - {series: 'holdfast_outage_nodes{job="good"}', values: 20x25 0x15}
    alert_rule_test:
      - alertname: HoldfastOutage
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: Many nodes are down at once. Their machines may still run, so their detaches are held.
              runbook: docs/runbook.md#holdfastoutage
  - interval: 1m
    input_series:
      - {series: 'holdfast_node_taints_total{job="bad",step="added"}', values: 0x20 1x20}
      - {series: 'holdfast_node_taints_total{job="good",step="added"}', values: 1x40}
      - {series: 'holdfast_node_taints_total{job="good",step="removed"}', values: 0x20 1x20}
    alert_rule_test:
      - alertname: HoldfastNodeFailedOver
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A machine has stopped, and Holdfast has tainted its node so that its pods move.
              runbook: docs/runbook.md#holdfastnodefailedover
  - interval: 1m
    input_series:
      - {series: 'holdfast_pod_evictions_total{job="bad"}', values: 0x20 2x20}
      - {series: 'holdfast_pod_evictions_total{job="good"}', values: 2x40}
    alert_rule_test:
      - alertname: HoldfastPodsEvicted
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: info}
            exp_annotations:
              summary: Holdfast has evicted pods whose mount had gone bad.
              runbook: docs/runbook.md#holdfastpodsevicted
  - interval: 1m
    input_series:
      - {series: 'holdfast_blocked_evictions{job="bad"}', values: 1x40}
      - {series: 'holdfast_blocked_evictions{job="good"}', values: 0x25 1x15}
    alert_rule_test:
      - alertname: HoldfastEvictionBlocked
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A pod with a dead mount cannot be evicted.
              runbook: docs/runbook.md#holdfastevictionblocked
  - interval: 1m
    input_series:
      - {series: 'holdfast_oldest_failing_seconds{job="bad",work="attach"}', values: 0+60x40}
      - {series: 'holdfast_oldest_failing_seconds{job="good",work="attach"}', values: 120x40}
      - {series: 'holdfast_oldest_failing_seconds{job="good",work="detach"}', values: 0+60x40}
    alert_rule_test:
      - alertname: HoldfastAttachFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: An attach keeps failing.
              runbook: docs/runbook.md#holdfastattachfailing
  - interval: 1m
    input_series:
      - {series: 'holdfast_oldest_failing_seconds{job="bad",work="detach"}', values: 0+60x40}
      - {series: 'holdfast_oldest_failing_seconds{job="good",work="detach"}', values: 120x40}
      - {series: 'holdfast_oldest_failing_seconds{job="good",work="attach"}', values: 0+60x40}
    alert_rule_test:
      - alertname: HoldfastDetachFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A detach keeps failing.
              runbook: docs/runbook.md#holdfastdetachfailing
  - interval: 1m
    input_series:
      - {series: 'holdfast_oldest_call_seconds{job="bad"}', values: 0x22 0+60x6 0x10}
      - {series: 'holdfast_oldest_call_seconds{job="good"}', values: 45x40}
    alert_rule_test:
      - alertname: HoldfastCallHanging
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A Publish or Unpublish has had no answer for 4 minutes.
              runbook: docs/runbook.md#holdfastcallhanging
  - interval: 1m
    input_series:
      - {series: 'holdfast_probe_blind{job="bad"}', values: 1x40}
      - {series: 'holdfast_probe_blind{job="good"}', values: 0x28 1x12}
    alert_rule_test:
      - alertname: HoldfastProbeBlind
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The probe sees none of our volumes, so it protects nothing.
              runbook: docs/runbook.md#holdfastprobeblind
  - interval: 1m
    input_series:
      - {series: 'holdfast_held_detaches{job="bad",reason="Frozen"}', values: 2x40}
      - {series: 'holdfast_held_detaches{job="good",reason="Frozen"}', values: 0x40}
      - {series: 'holdfast_freeze_remaining_seconds{job="good"}', values: 3600x40}
    alert_rule_test:
      - alertname: HoldfastFreezeHoldsDetaches
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: A freeze is holding detaches, so pods cannot move.
              runbook: docs/runbook.md#holdfastfreezeholdsdetaches
  - interval: 1m
    input_series:
      - {series: 'holdfast_freeze_damaged{job="bad"}', values: 1x40}
      - {series: 'holdfast_freeze_damaged{job="good"}', values: 0x40}
    alert_rule_test:
      - alertname: HoldfastFreezeDamaged
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: bad, severity: warning}
            exp_annotations:
              summary: The freeze annotation cannot be understood, so it holds detaches for only an hour after it was written.
              runbook: docs/runbook.md#holdfastfreezedamaged
  # A routine rollout, of the sidecar and then of workloads, in either mode. No alert may fire at any time.
  - interval: 1m
    input_series:
      - {series: 'holdfast_build_info{job="good",driver="ebs",pod="old"}', values: 1x10 stale}
      - {series: 'holdfast_build_info{job="good",driver="ebs",pod="new"}', values: _x10 1x31}
      - {series: 'holdfast_leading{job="good",pod="old"}', values: 1x9 0 stale}
      - {series: 'holdfast_leading{job="good",pod="new"}', values: _x10 0 1x30}
      - {series: 'holdfast_oldest_hold_seconds{job="good"}', values: 0x11 30 90 0x28}
      - {series: 'holdfast_held_detaches{job="good",reason="Settling"}', values: 0x11 9 9 0x28}
      - {series: 'holdfast_waiting_attaches{job="good"}', values: 0x11 9 9 1x10 0x17}
      - {series: 'holdfast_hand_backs_total{job="good"}', values: 0x15 1+1x25}
      - {series: 'holdfast_observed_holds_total{job="good",reason="InUse"}', values: 0x15 1+1x25}
      - {series: 'holdfast_deletions_in_use_total{job="good",outcome="handed_back"}', values: 0x40}
      - {series: 'holdfast_deletions_in_use_total{job="good",outcome="detached"}', values: 0x40}
      - {series: 'holdfast_oldest_call_seconds{job="good"}', values: 0x15 20x25}
      - {series: 'holdfast_oldest_failing_seconds{job="good",work="attach"}', values: 0x15 40x25}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}
  - interval: 1m
    input_series:
      # The leader changes every 4 minutes, and one scrape has no series each time.
      - {series: 'holdfast_feature_off{job="bad",instance="a",cause="cloud",feature="probe"}', values: 1 1 1 stale _x4 1 1 1 stale}
      - {series: 'holdfast_feature_off{job="bad",instance="b",cause="cloud",feature="probe"}', values: _x4 1 1 1 stale}
      - {series: 'holdfast_feature_off{job="probe-off",cause="flag",feature="probe"}', values: 1x40}
      - {series: 'holdfast_feature_off{job="other-driver",cause="driver",feature="probe"}', values: 1x40}
      # A new IAM role is denied for its first minutes.
      - {series: 'holdfast_feature_off{job="new-role",cause="cloud",feature="probe"}', values: 1 1 1 stale}
    alert_rule_test:
      - {alertname: HoldfastProbeMissing, eval_time: 4m}
      - alertname: HoldfastProbeMissing
        eval_time: 5m
        exp_alerts: &probeMissing
          - exp_labels: {job: bad, severity: critical}
            exp_annotations:
              summary: The attacher has no usable AWS credentials, region or IAM permission, so detaches are not checked against EC2.
              runbook: docs/runbook.md#holdfastprobemissing
      - {alertname: HoldfastProbeMissing, eval_time: 10m, exp_alerts: *probeMissing}
      - {alertname: HoldfastProbeMissing, eval_time: 13m}
  # The first replica starts after 20 minutes, and stops 10 minutes later.
  - interval: 1m
    input_series:
      - {series: 'holdfast_build_info{job="bad",driver="ebs"}', values: _x20 1x10 stale}
    alert_rule_test:
      - {alertname: HoldfastAbsent, eval_time: 14m}
      - alertname: HoldfastAbsent
        eval_time: 15m
        exp_alerts: &absent
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Prometheus has no metrics from any Holdfast replica, so no other alert can fire.
              runbook: docs/runbook.md#holdfastabsent
      - {alertname: HoldfastAbsent, eval_time: 20m}
      # HoldfastDown covers the first day.
      - {alertname: HoldfastAbsent, eval_time: 24h}
      - {alertname: HoldfastAbsent, eval_time: 25h, exp_alerts: *absent}
