# For `promtool test rules`: each alert is quiet first, then fires alone.
rule_files: [../../config/monitoring/alerts.yml]

tests:
  - name: MailfilterDown when the scrape fails
    interval: 1m
    input_series:
      - {series: 'up{job="mailfilter"}', values: 1x5 0x10}
    promql_expr_test:
      - {eval_time: 7m, expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', exp_samples: []}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterDown"}', value: 1}]}

  - name: MailfilterDown when no worker scores
    interval: 1m
    input_series:
      - {series: 'mailfilter_scoring_workers', values: 2x5 0x10}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing, exp_samples: []}
      - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterDown"}', value: 1}]}

  - name: MailfilterRelayFailing
    interval: 1m
    input_series:
      - {series: 'mailfilter_errors_total{kind="relay"}', values: 0x5 1x30 2+1x30}
    promql_expr_test:
      - {eval_time: 30m, expr: *firing, exp_samples: []}
      - {eval_time: 60m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterRelayFailing"}', value: 1}]}

  - name: MailfilterReloadFailing for the model
    interval: 1m
    input_series:
      - {series: 'mailfilter_model_file_broken', values: 0 1 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 20m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterReloadFailing"}', value: 1}]}

  - name: MailfilterReloadFailing for the configuration
    interval: 1m
    input_series:
      - {series: 'mailfilter_errors_total{kind="config"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 20m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterReloadFailing"}', value: 1}]}

  - name: MailfilterScanErrors
    interval: 1m
    input_series:
      - {series: 'mailfilter_errors_total{kind="scan"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 12m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterScanErrors"}', value: 1}]}

  - name: MailfilterLearningStuck
    interval: 1m
    input_series:
      - {series: 'mailfilter_pending_changes', values: 1x5 0x5 1x40}
    promql_expr_test:
      - {eval_time: 35m, expr: *firing, exp_samples: []}
      - {eval_time: 45m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterLearningStuck"}', value: 1}]}

  - name: MailfilterModelStale
    interval: 1m
    input_series:
      - {series: 'mailfilter_model_age_seconds', values: 7775000+60x40}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 30m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterModelStale"}', value: 1}]}

  - name: MailfilterSpamShareChanged
    interval: 1m
    input_series:
      - {series: 'mailfilter_messages_total{verdict="ham"}', values: 0+8x300 2400x90}
      - {series: 'mailfilter_messages_total{verdict="spam"}', values: 0+2x300 600+10x90}
    promql_expr_test:
      - {eval_time: 300m, expr: *firing, exp_samples: []}
      - {eval_time: 370m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterSpamShareChanged"}', value: 1}]}

  - name: MailfilterOutboundBurst
    interval: 1m
    input_series:
      - {series: 'mailfilter_outbound_bursts_total{kind="spam"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 12m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterOutboundBurst"}', value: 1}]}

  - name: MailfilterQuarantineFailing
    interval: 1m
    input_series:
      - {series: 'mailfilter_quarantine_writes_total{result="failed"}', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 12m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterQuarantineFailing"}', value: 1}]}

  - name: MailfilterHistoryIncomplete
    interval: 1m
    input_series:
      - {series: 'mailfilter_history_rows_dropped_total', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 12m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterHistoryIncomplete"}', value: 1}]}

  - name: MailfilterLogBlocked
    interval: 1m
    input_series:
      - {series: 'mailfilter_log_lines_dropped_total', values: 0x10 1x10}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing, exp_samples: []}
      - {eval_time: 12m, expr: *firing, exp_samples: [{labels: '{alertname="MailfilterLogBlocked"}', value: 1}]}
