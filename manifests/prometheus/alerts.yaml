# Alert rules for Prometheus. Give each cluster a job of its own, with "etcd-warden" in its name.
# docs/monitoring.md says what to do about each alert.
groups:
  - name: etcd-warden
    rules:
      - alert: EtcdWardenDown
        expr: up{job=~".*etcd-warden.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The warden at {{ $labels.instance }} cannot be scraped."
      - alert: EtcdWardenStuck
        expr: timestamp(etcd_warden_last_observation_timestamp_seconds) - etcd_warden_last_observation_timestamp_seconds > 120
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The warden at {{ $labels.instance }} has stopped looking at the cluster."
      - alert: EtcdNoQuorum
        # Wardens that wait for `init` or for a boot member know no voters.
        expr: |
          max by (job) (etcd_warden_has_quorum) == 0 and max by (job) (etcd_warden_voters) > 0
          unless max by (job) (etcd_warden_access_denied) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No warden of {{ $labels.job }} reaches a quorum."
      - alert: EtcdWardenCutOff
        expr: |
          etcd_warden_has_quorum == 0 and on (job) max by (job) (etcd_warden_has_quorum) == 1
          unless etcd_warden_access_denied == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The warden at {{ $labels.instance }} reaches no quorum, though others do."
      - alert: EtcdWardenAccessDenied
        expr: etcd_warden_access_denied == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "etcd's authentication refuses the warden at {{ $labels.instance }}."
      - alert: EtcdMemberUnhealthy
        expr: max by (job, member) (etcd_warden_member_healthy and on (job, instance) etcd_warden_has_quorum == 1) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} of {{ $labels.job }} does not serve."
      - alert: EtcdNoFailureTolerance
        expr: |
          max by (job) (etcd_warden_failure_tolerance and etcd_warden_has_quorum == 1) == 0
          and max by (job) (etcd_warden_desired_members) >= 3
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "The failure of one more member would end the quorum of {{ $labels.job }}."
      - alert: EtcdCannotSurviveAFailure
        expr: max by (job) (etcd_warden_failure_tolerance and etcd_warden_has_quorum == 1) == 0
        for: 1m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job }} cannot survive the failure of a member."
      - alert: EtcdMemberKeepsComingBack
        expr: increase(etcd_warden_member_restarts_total[1h]) >= 3 or increase(etcd_warden_replacements_total[1h]) >= 4
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The warden at {{ $labels.instance }} keeps restarting its member, or sees members replaced."
      - alert: EtcdSpecFileDiffers
        expr: etcd_warden_spec_file_differs == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The spec file at {{ $labels.instance }} differs from the live spec."
      - alert: EtcdNotAsSpecified
        expr: max by (job) (etcd_warden_cluster_ready and etcd_warden_has_quorum == 1) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has not been as its spec asks for an hour."
      - alert: EtcdSpecRefused
        expr: etcd_warden_spec_refused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The spec that {{ $labels.instance }} was given is not in force."
      - alert: EtcdWardenPaused
        expr: max by (job) (etcd_warden_paused) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job }} has been paused for a day, so no lost member is replaced."
      - alert: EtcdAlarmRaised
        expr: max by (job) (etcd_warden_alarm_raised) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} refuses writes under an alarm."
      - alert: EtcdDatabaseNearQuota
        expr: max by (job, member) (etcd_warden_member_database_size_bytes / ignoring (member) group_left etcd_warden_quota_bytes) > 0.8
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The database of {{ $labels.member }} fills {{ $value | humanizePercentage }} of its quota."
      - alert: EtcdMembersDiverged
        expr: max by (job) (etcd_warden_members_diverged) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The members of {{ $labels.job }} hold different data."
      - alert: EtcdBackupFailing
        expr: max by (job) (etcd_warden_backup_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The scheduled backups of {{ $labels.job }} fail."
      - alert: EtcdBackupOverdue
        expr: |
          time() - max by (job) (etcd_warden_last_backup_timestamp_seconds)
          > 2 * max by (job) (etcd_warden_backup_interval_seconds)
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has had no backup for over twice its interval."
      - alert: EtcdHasNoBackup
        expr: min by (job) (etcd_warden_backup_unsaved_seconds) == Inf
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has no backup at all."
      - alert: EtcdContinuousBackupBehind
        expr: max by (job) (etcd_warden_backup_continuous_behind) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The changes of {{ $labels.job }} are not being saved."
      - alert: EtcdBackupDrillFailed
        expr: max by (job) (etcd_warden_drill_failing) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A backup of {{ $labels.job }} has failed its drill."
      - alert: EtcdBackupDrillSkipped
        expr: max by (job) (etcd_warden_last_drill_info{result="skipped"}) == 1
        for: 3h
        labels: {severity: warning}
        annotations:
          summary: "The drills of {{ $labels.job }} cannot be run."
      - alert: EtcdCertificateExpiring
        expr: min by (job, instance) (etcd_warden_certificate_expiry_timestamp_seconds) - time() < 21 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A certificate or CA at {{ $labels.instance }} expires within three weeks."
      - alert: EtcdCertificateAboutToExpire
        expr: min by (job, instance) (etcd_warden_certificate_expiry_timestamp_seconds) - time() < 3 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "A certificate or CA at {{ $labels.instance }} expires within three days."
      - alert: EtcdSecretsUnusable
        expr: etcd_warden_secrets_usable == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The secrets at {{ $labels.instance }} fail a check, so the last good set stays in use."
      - alert: EtcdCaRotationWaiting
        expr: max by (job) (etcd_warden_ca_rotation_at_gate) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The change of CA in {{ $labels.job }} has waited a day for a confirmation."
