# mailfilter's configuration. Every key is optional; docs/configuration.md describes each one.
# `systemctl reload mailfilter` applies a change, and keeps the old settings if the new ones are bad.
# An address is host:port, "[v6]:port" (in quotes) or unix:PATH.

# These paths are the defaults while this file is /etc/mailfilter/mailfilter.yaml.
# state_dir: /var/lib/mailfilter
# model_file: /var/lib/mailfilter/model.bin
# control_socket: /run/mailfilter/control.sock
# The store keeps the headers and text of its training mail. For a fleet: postgresql://user@host/database
# store: /var/lib/mailfilter/store.sqlite

workers: auto                   # one for every two cores, at most 4
client_networks: [127.0.0.0/8, "::1/128"]  # who may connect to the proxy, milter and spamd
local_domains: []               # the domains that this site hosts; setup fills it from Postfix
# Clients that get no SPF or block list query.
trusted_networks: [127.0.0.0/8, "::1/128", 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, "fc00::/7"]

dns:
  nameservers: []               # such as 127.0.0.1:53; empty means the system's resolver
  timeout: 3.0                  # seconds for all queries of one message

authentication:
  enabled: true                 # SPF, DKIM, DMARC and ARC
  authserv_id: null             # if set, write Authentication-Results under this name
  trusted_arc_sealers: []

# Queries go to the list's operator. Read its terms first, and use a resolver of your own.
dnsbl:
  ip_zones:
    # - {zone: zen.spamhaus.org, return_codes: [127.0.0.2, 127.0.0.3, 127.0.0.4/30, 127.0.0.9, 127.0.0.10/31]}
    # - {zone: bl.spamcop.net, weight: 0.5}
  domain_zones:
    # - {zone: dbl.spamhaus.org, return_codes: [127.0.1.0/26]}

outbound:
  action: log                   # or hold, defer: for a login that sends a burst of spam or to many recipients

classifier:
  kind: weighted                # or multinomial, the textbook form
  alpha: auto                   # smoothing; or a number
  starter: true                 # false: only this site's own mail counts
  false_positive_budget: 0.001  # the share of ham that may reach 5.0
  max_messages: 30000           # a fit reads this many of the newest ham, and of the newest spam

signal_scores: {}               # such as {DMARC_FAIL: 4}; docs/signals.md lists the names

policy:
  spam_score: 5.0               # tag at or above
  quarantine_score: null        # hold at or above; null holds nothing
  reject_score: null            # answer 550 at or above; 15 is safe; null rejects nothing
  reject_text: Message rejected as spam
  never_reject_to: [postmaster, abuse]
  dry_run: false                # true: log the verdict, change nothing
  subject_tag: null             # such as "[SPAM]"
  overrides:                    # by domain or address: any key above, lists, and enabled
    # example.org: {spam_score: 6, quarantine_score: 10}
    # kim@example.org: {enabled: false}

lists:
  allow:                        # senders and domains count only when authenticated
    senders: []
    domains: []
    networks: []
    files: []
  block:
    senders: []
    domains: []
    networks: []
    files: []
  authserv_ids: []              # an outside verifier whose Authentication-Results are trusted

smtp:
  listen: 127.0.0.1:10025       # null turns a listener off
  relay: 127.0.0.1:10026
  mode: after_queue             # or before_queue
  allow_bounces: false          # after the queue a 550 bounces to a forged sender: tag instead, unless true
  relay_timeout: 90             # seconds for each answer of the next hop

milter:
  listen: null                  # such as 127.0.0.1:10027
  scan_authenticated: false

spamd:
  listen: null                  # such as 127.0.0.1:7830
  allow_tcp_tell: false         # true lets every client change the model

lmtp:
  listen: null                  # between Postfix and Dovecot: a verdict for each recipient
  relay: null                   # Dovecot's LMTP socket

web:
  listen: null                  # the console; setup turns it on, on loopback

history:
  retention_days: 14            # 0 turns history off

quarantine:
  retention_days: 30
  relay: null                   # the SMTP server that released mail goes to; setup provides one

metrics:
  listen: 127.0.0.1:9725        # /metrics and /healthz

learning:
  daily_cap: 500                # corrections from one user in 24 hours
  uncapped_users: [root]

limits:
  message_bytes: 536870912
  recipients: 10000
  connections: 2000             # for each worker
  idle_seconds: 3600
  scan_seconds: 10              # a worker that is stuck for longer is replaced
