"""Format 2: the tables of history, quarantine and stored lists."""

# One row for each recipient of a scanned message.
_MESSAGE_COLUMNS = """
    id TEXT NOT NULL, position INTEGER NOT NULL, time DOUBLE PRECISION NOT NULL, address TEXT NOT NULL,
    recipient TEXT NOT NULL, score DOUBLE PRECISION NOT NULL, queue_id TEXT NOT NULL, hour INTEGER NOT NULL,
    message_id_hash BIGINT, author_hash BIGINT, sender_hash BIGINT, login_hash BIGINT,
    sender_text TEXT NOT NULL, subject_text TEXT NOT NULL, details {blob} NOT NULL"""
_GROUP_COLUMNS = """
    day INTEGER NOT NULL, domain TEXT NOT NULL, verdict TEXT NOT NULL, action TEXT NOT NULL,
    other_verdict TEXT NOT NULL, required DOUBLE PRECISION NOT NULL, score_bin INTEGER NOT NULL,
    correction TEXT NOT NULL"""

STATEMENTS: tuple[str, ...] = (
    f"CREATE TABLE history ({_MESSAGE_COLUMNS}, {_GROUP_COLUMNS}, PRIMARY KEY (id, position))",
    # An index that begins with the time or the hour is written only near its end, so a batch dirties few pages.
    # A substring search reads one of the first three, and visits the table only for the rows that match.
    """CREATE INDEX history_by_time
       ON history (time, verdict, correction, domain, action, other_verdict, score, queue_id, recipient)""",
    "CREATE INDEX history_senders ON history (time, sender_text)",
    "CREATE INDEX history_subjects ON history (time, subject_text)",
    "CREATE INDEX history_by_recipient ON history (recipient, time)",
    *(
        f"CREATE INDEX history_by_{column} ON history (hour, {column}) WHERE {column} IS NOT NULL"
        for column in ("message_id_hash", "author_hash", "sender_hash", "login_hash")
    ),
    """CREATE TABLE history_texts (id TEXT PRIMARY KEY, time DOUBLE PRECISION NOT NULL, size INTEGER NOT NULL,
                                   message {blob} NOT NULL)""",
    "CREATE INDEX history_texts_by_time ON history_texts (time, size)",
    f"""CREATE TABLE history_counts ({_GROUP_COLUMNS}, row_count BIGINT NOT NULL,
        PRIMARY KEY (day, domain, verdict, action, other_verdict, required, score_bin, correction))""",
    f"""CREATE TABLE quarantine ({_MESSAGE_COLUMNS}, {_GROUP_COLUMNS}, state TEXT NOT NULL DEFAULT 'held',
                                 is_announced INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (id, position))""",
    "CREATE INDEX quarantine_by_time ON quarantine (time, state, domain, action)",
    "CREATE INDEX quarantine_by_recipient ON quarantine (recipient, time)",
    """CREATE TABLE quarantine_chunks (id TEXT NOT NULL, position INTEGER NOT NULL, data {blob} NOT NULL,
                                       PRIMARY KEY (id, position))""",
    """CREATE TABLE list_entries (scope TEXT NOT NULL, entry TEXT NOT NULL, kind TEXT NOT NULL, origin TEXT NOT NULL,
                                  time DOUBLE PRECISION NOT NULL, PRIMARY KEY (scope, entry))""",
    "CREATE TABLE list_version (version TEXT NOT NULL)",
    "INSERT INTO list_version VALUES ('{new_id}')",
    """CREATE TABLE web_tokens (digest {blob} PRIMARY KEY, kind TEXT NOT NULL, scope TEXT NOT NULL,
                                expires DOUBLE PRECISION NOT NULL)""",
)
