groups:
  - name: mailfilter
    rules:
      - alert: MailfilterDown
        expr: up{job="mailfilter"} == 0 or mailfilter_scoring_workers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Mail is deferred, or passes the milter unfiltered. See `journalctl -u mailfilter`.

      - alert: MailfilterRelayFailing
        expr: increase(mailfilter_errors_total{kind="relay"}[10m]) > 2
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The next hop does not take mail, so it is deferred. Run `mailfilter doctor`.

      - alert: MailfilterReloadFailing
        expr: mailfilter_model_file_broken == 1 or increase(mailfilter_errors_total{kind="config"}[30m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The model file or the configuration did not load; the old one serves. Run `mailfilter doctor`.

      - alert: MailfilterScanErrors
        expr: increase(mailfilter_errors_total{kind="scan"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Mail was delivered unscored. Search the log for SCAN_ERROR.

      - alert: MailfilterOutboundBurst
        expr: increase(mailfilter_outbound_bursts_total[30m]) > 0
        labels: {severity: critical}
        annotations:
          summary: One login is sending a burst of spam or recipients, so its password may be stolen. Search the log for outbound_burst.

      - alert: MailfilterQuarantineFailing
        expr: increase(mailfilter_quarantine_writes_total{result="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The quarantine cannot be written, so its mail is tagged and delivered. Check the disk of state_dir.

      - alert: MailfilterHistoryIncomplete
        expr: increase(mailfilter_history_rows_dropped_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Scanned mail is missing from the history. Run `mailfilter doctor`.

      - alert: MailfilterLogBlocked
        expr: increase(mailfilter_log_lines_dropped_total[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Log lines are dropped, because nothing reads the daemon's stderr or its disk is full.

      - alert: MailfilterLearningStuck
        expr: mailfilter_pending_changes > 0 or increase(mailfilter_errors_total{kind="store"}[5m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Feedback does not reach the model. Run `mailfilter status`.

      - alert: MailfilterModelStale
        expr: mailfilter_model_age_seconds > 90 * 86400
        labels: {severity: info}
        annotations:
          summary: The model has learned nothing for 90 days. Train it on recent mail.

      # The last hour against the day before it, on enough mail to mean something.
      - alert: MailfilterSpamShareChanged
        expr: |
          abs(
            sum(increase(mailfilter_messages_total{verdict="spam"}[1h]))
              / sum(increase(mailfilter_messages_total[1h]))
            - sum(increase(mailfilter_messages_total{verdict="spam"}[1d] offset 1h))
              / sum(increase(mailfilter_messages_total[1d] offset 1h))
          ) > 0.3
          and sum(increase(mailfilter_messages_total[1h])) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The share of spam has moved by over 30 points. This may be a flood, or wrong feedback.
