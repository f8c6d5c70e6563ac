# Each test has a series that must raise its alert, and a near miss that must not.

rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a node that stays away is down, and one that missed a scrape is not
    interval: 1m
    input_series:
      - { series: 'up{job="meshbroker", instance="a"}', values: 1 0 0 }
      - { series: 'up{job="meshbroker", instance="b"}', values: 1 1 0 }
      - { series: 'up{job="other", instance="c"}', values: 0 0 0 }
    alert_rule_test:
      - eval_time: 2m
        alertname: MeshbrokerNodeDown
        exp_alerts:
          - exp_labels: { severity: critical, job: meshbroker, instance: a }
            exp_annotations: { summary: a cannot be scraped }

  - name: an alarm is named
    interval: 1m
    input_series:
      - { series: 'meshbroker_alarm{instance="a", kind="disk"}', values: 1 1 }
      - { series: 'meshbroker_alarm{instance="a", kind="memory"}', values: 0 0 }
    alert_rule_test:
      - eval_time: 1m
        alertname: MeshbrokerPublishersBlocked
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, kind: disk }
            exp_annotations: { summary: "a blocks publishers: disk alarm" }

  - name: a disk counts as filling only if it has hours left, not days
    interval: 1m
    input_series:
      - { series: 'meshbroker_disk_free_bytes{instance="a"}', values: 10000-100x30 }
      - { series: 'meshbroker_disk_free_bytes{instance="b"}', values: 10000-1x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: MeshbrokerDiskFilling
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: At this rate the disk of a is full within 4 hours }

  - name: a dead link is critical, and a paused one only a reminder after an hour
    interval: 1m
    input_series:
      - { series: 'meshbroker_link_up{instance="a", link="dead"}', values: 0x60 }
      - { series: 'meshbroker_link_state{instance="a", link="dead", state="paused"}', values: 0x60 }
      - { series: 'meshbroker_link_up{instance="a", link="resting"}', values: 0x60 }
      - { series: 'meshbroker_link_state{instance="a", link="resting", state="paused"}', values: 1x60 }
      - { series: 'meshbroker_link_up{instance="a", link="fine"}', values: 1x60 }
    alert_rule_test:
      - eval_time: 1m
        alertname: MeshbrokerLinkDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, link: dead }
            exp_annotations: { summary: a cannot borrow from dead }
      - eval_time: 59m
        alertname: MeshbrokerLinkLeftPaused
      - eval_time: 60m
        alertname: MeshbrokerLinkLeftPaused
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, link: resting, state: paused }
            exp_annotations: { summary: The link from a to resting has been paused for an hour }

  - name: one reconnect is not flapping
    interval: 1m
    input_series:
      - { series: 'meshbroker_link_reconnects_total{instance="a", link="b"}', values: 0+1x15 }
      - { series: 'meshbroker_link_reconnects_total{instance="a", link="c"}', values: 40x7 41x7 }
    alert_rule_test:
      - eval_time: 15m
        alertname: MeshbrokerLinkFlapping
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, link: b }
            exp_annotations: { summary: The link from a to b keeps reconnecting }

  - name: an ocean is not slow
    interval: 1m
    input_series:
      - { series: 'meshbroker_link_round_trip_seconds{instance="a", link="b"}', values: 1.5x5 }
      - { series: 'meshbroker_link_round_trip_seconds{instance="a", link="c"}', values: 0.3x5 }
    alert_rule_test:
      - eval_time: 5m
        alertname: MeshbrokerLinkSlow
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, link: b }
            exp_annotations: { summary: A round trip from a to b takes over a second }

  - name: a route is stopped when it is down or blocked
    interval: 1m
    input_series:
      - { series: 'meshbroker_route_up{instance="a", route="down"}', values: 0x5 }
      - { series: 'meshbroker_route_up{instance="a", route="held"}', values: 1x5 }
      - { series: 'meshbroker_route_blocked{instance="a", route="held"}', values: 1x5 }
      - { series: 'meshbroker_route_up{instance="a", route="fine"}', values: 1x5 }
      - { series: 'meshbroker_route_blocked{instance="a", route="fine"}', values: 0x5 }
    alert_rule_test:
      - eval_time: 5m
        alertname: MeshbrokerRouteStopped
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, route: down }
            exp_annotations: { summary: Route down at a moves nothing }
          - exp_labels: { severity: warning, instance: a, route: held }
            exp_annotations: { summary: Route held at a moves nothing }

  - name: a full buffer alerts at once
    interval: 1m
    input_series:
      - { series: 'meshbroker_buffer_full{instance="a", borrower="b"}', values: 0 1 }
      - { series: 'meshbroker_buffer_full{instance="a", borrower="c"}', values: 0 0 }
    alert_rule_test:
      - eval_time: 1m
        alertname: MeshbrokerBufferFull
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, borrower: b }
            exp_annotations: { summary: a refuses publishes that b should get a copy of }

  - name: a certificate warns before it expires, is critical after, and is quiet once renewed
    interval: 1m
    input_series:
      - { series: 'meshbroker_certificate_expiring{instance="a", setting="tls.certificate_file"}', values: 1 0 }
      - { series: 'meshbroker_certificate_valid{instance="a", setting="tls.certificate_file"}', values: 1 0 }
      - { series: 'meshbroker_certificate_expiring{instance="b", setting="tls.certificate_file"}', values: 0 0 }
      - { series: 'meshbroker_certificate_valid{instance="b", setting="tls.certificate_file"}', values: 1 1 }
    alert_rule_test:
      - eval_time: 0m
        alertname: MeshbrokerCertificateExpiring
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, setting: tls.certificate_file }
            exp_annotations: { summary: A certificate in tls.certificate_file at a expires soon }
      - eval_time: 1m
        alertname: MeshbrokerCertificateInvalid
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, setting: tls.certificate_file }
            exp_annotations: { summary: A certificate in tls.certificate_file at a is outside its dates }

  - name: dead letters that go on waiting are reported, and a short wait is not
    interval: 1m
    input_series:
      - { series: 'meshbroker_queue_dead_letters_waiting{instance="a", queue="jobs"}', values: 3x5 }
      - { series: 'meshbroker_queue_dead_letters_waiting{instance="a", queue="mail"}', values: 3 3 0 3 3 3 }
    alert_rule_test:
      - eval_time: 5m
        alertname: MeshbrokerDeadLettersWaiting
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, queue: jobs }
            exp_annotations: { summary: No queue takes the dead letters of jobs at a }

  - name: a queue is stuck only if it has messages and none leaves
    interval: 1m
    input_series:
      - { series: 'meshbroker_queue_messages_ready{instance="a", queue="stuck"}', values: 5x20 }
      - { series: 'meshbroker_queue_acked_total{instance="a", queue="stuck"}', values: 9x20 }
      - { series: 'meshbroker_queue_delivered_total{instance="a", queue="stuck"}', values: 9x20 }
      - { series: 'meshbroker_queue_messages_ready{instance="a", queue="busy"}', values: 5x20 }
      - { series: 'meshbroker_queue_acked_total{instance="a", queue="busy"}', values: 0+1x20 }
      - { series: 'meshbroker_queue_delivered_total{instance="a", queue="busy"}', values: 9x20 }
      - { series: 'meshbroker_queue_messages_ready{instance="a", queue="auto-ack"}', values: 5x20 }
      - { series: 'meshbroker_queue_acked_total{instance="a", queue="auto-ack"}', values: 0x20 }
      - { series: 'meshbroker_queue_delivered_total{instance="a", queue="auto-ack"}', values: 0+1x20 }
      - { series: 'meshbroker_queue_messages_ready{instance="a", queue="patient"}', values: 5x20 }
      - { series: 'meshbroker_queue_messages_backing_off{instance="a", queue="patient"}', values: 5x20 }
      - { series: 'meshbroker_queue_acked_total{instance="a", queue="patient"}', values: 9x20 }
      - { series: 'meshbroker_queue_delivered_total{instance="a", queue="patient"}', values: 9x20 }
      - { series: 'meshbroker_queue_messages_ready{instance="a", queue="idle"}', values: 0x20 }
      - { series: 'meshbroker_queue_acked_total{instance="a", queue="idle"}', values: 9x20 }
      - { series: 'meshbroker_queue_delivered_total{instance="a", queue="idle"}', values: 9x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: MeshbrokerQueueStuck
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, queue: stuck }
            exp_annotations: { summary: Nobody takes the messages in stuck at a }
